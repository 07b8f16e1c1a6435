package clients

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

var applications = schema.GroupVersionResource{Group: "argoproj.io", Version: "v1alpha1", Resource: "applications"}

// The project `default`, as Argo CD creates it.
const openProject = `kubectl apply --server-side --force-conflicts --field-manager argocd-server -f - <<END
apiVersion: argoproj.io/v1alpha1
kind: AppProject
metadata: {name: default, namespace: argocd}
spec: {sourceRepos: ["*"], destinations: [{server: "*", namespace: "*"}], clusterResourceWhitelist: [{group: "*", kind: "*"}]}
END`

func testArgoCDRecipe(t *testing.T, c *cluster) {
	r := c.recipe(t, "recipes/argocd.md", "team-")
	first, second, staging := r.local("team-a"), r.local("team-b"), r.local("team-a-staging")
	r.install(t, "argocd.yaml", "applications", "appprojects")
	r.run(t, openProject)
	r.startProxy(t, r.block(t, "Set up once", "yaml"))
	for _, example := range []string{"deploy/examples/argocd-setup.yaml", "deploy/examples/argocd-team.yaml"} {
		writeFile(t, r.home, example, r.local(readFile(t, filepath.Join(repository, example))))
	}

	r.follow(t, "Set up once")
	expectNoText(t, r.run(t, "kubectl -n argocd get appproject default -o jsonpath={.spec}"), "*")
	r.follow(t, "Add a team")
	r.run(t, strings.Replace(r.block(t, "Add a team", "sh"), "TEAM="+first, "TEAM="+second, 1))
	expectSameObjects(t, r, first, r.run(t, "unset KUBECONFIG\n"+r.block(t, "Printing the Secret and the project", "sh")))

	pod := c.podFiles(t, "argocd", "argocd-application-controller")
	ctx, forgetFirst := context.WithCancel(t.Context())
	defer forgetFirst()
	ours, theirs := newArgoCache(t, destination(t, r, first, pod)), newArgoCache(t, destination(t, r, second, pod))
	ours.sync(ctx)
	theirs.sync(t.Context())
	holds := func(cache *argoCache, namespaces ...string) {
		t.Helper()
		c.converges(t, "Argo CD", func() versions { return cache.held(configMaps) }, configMaps, namespaces...)
	}

	check(t, argoSync(t, ours.client, first))
	check(t, argoSync(t, theirs.client, second))
	expectError(t, argoSync(t, ours.client, second), apierrors.IsForbidden)
	expectAuditedWrite(t, c, "system:serviceaccount:"+first+":argocd", first, "web")
	holds(ours, first)
	holds(theirs, second)
	c.converges(t, "Argo CD", func() versions { return ours.held(crds) }, crds, metav1.NamespaceAll)

	// With `destinationServiceAccounts`, a sync impersonates an account, without naming its groups.
	r.run(t, r.local("kubectl -n team-a create rolebinding deployer --clusterrole edit --serviceaccount team-a:deployer"))
	deployer := destination(t, r, first, pod)
	deployer.Impersonate.UserName = "system:serviceaccount:" + first + ":deployer"
	eventually(t, "a sync as another account", func() error { return argoSync(t, dynamic.NewForConfigOrDie(deployer), first) })
	deployer.Impersonate.UserName = "system:serviceaccount:" + second + ":argocd"
	expectError(t, argoSync(t, dynamic.NewForConfigOrDie(deployer), second), apierrors.IsForbidden)

	tokenProxy := c.startProxy(t, proxyOptions{config: r.block(t, "Set up once", "yaml") + "forwarding: token\n"})
	byToken := destination(t, r, first, pod)
	byToken.Host = strings.Replace(byToken.Host, r.proxy.url(), tokenProxy.url(), 1)
	passedOn := newArgoCache(t, byToken)
	passedOn.sync(ctx)
	check(t, argoSync(t, passedOn.client, first))
	expectError(t, argoSync(t, passedOn.client, second), apierrors.IsForbidden)
	holds(passedOn, first)
	deployer.Host, deployer.Impersonate.UserName = byToken.Host, "system:serviceaccount:"+first+":deployer"
	expectError(t, argoSync(t, dynamic.NewForConfigOrDie(deployer), first), apierrors.IsForbidden)
	r.follow(t, "With `forwarding: token`")
	eventually(t, "a sync with Argo CD's own right", func() error { return argoSync(t, dynamic.NewForConfigOrDie(deployer), first) })

	r.follow(t, "Add a namespace")
	eventually(t, "a sync to the new namespace", func() error { return argoSync(t, ours.client, staging) })
	holds(ours, first, staging)
	holds(passedOn, first, staging)
	r.follow(t, "Take a namespace away")
	holds(ours, first)

	// Argo CD must still see an Application's objects, and be allowed to delete them, until it lets the Application go.
	removal, stored := startProcess(t, r.shell(r.block(t, "Remove a team", "sh"))), c.dynamic.Resource(applications).Namespace("argocd")
	eventually(t, "the Application's deletion to begin", func() error {
		application, err := stored.Get(t.Context(), first+"-web", metav1.GetOptions{})
		check(t, err)
		return equal(application.GetDeletionTimestamp() != nil, true)
	})
	holds(ours, first)
	check(t, ours.client.Resource(configMaps).Namespace(first).Delete(t.Context(), "web", metav1.DeleteOptions{}))
	holds(ours, first)
	forgetFirst()
	_, err := stored.Patch(t.Context(), first+"-web", types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`), metav1.PatchOptions{})
	check(t, err)
	removal.succeeds(t)
	awaitForbidden(t, "the removed team's URL", func() error {
		_, err := ours.client.Resource(configMaps).List(t.Context(), metav1.ListOptions{})
		return err
	})

	c.configMap(t, second, "later")
	holds(theirs, second)
	expectText(t, r.run(t, "kubectl -n argocd get applications -o jsonpath={.items[*].metadata.name}"), second+"-web")
}

// destination finds the cluster that a team's Application names, and waits until Argo CD may use it.
func destination(t *testing.T, r *recipe, team, pod string) *rest.Config {
	t.Helper()
	name := r.run(t, "kubectl -n argocd get application "+team+"-web -o jsonpath={.spec.destination.name}")
	secret, err := r.cluster.admin.CoreV1().Secrets("argocd").Get(t.Context(), name, metav1.GetOptions{})
	check(t, err)
	check(t, equal(string(secret.Data["name"]), name))
	config := argoClusterConfig(t, string(secret.Data["server"]), secret.Data["config"])
	tokenFile := &config.ExecProvider.Args[len(config.ExecProvider.Args)-1]
	*tokenFile = filepath.Join(pod, *tokenFile)
	eventually(t, "the team's cluster to answer", func() error {
		_, err := dynamic.NewForConfigOrDie(config).Resource(configMaps).Namespace(team).List(t.Context(), metav1.ListOptions{})
		return err
	})
	return config
}

func argoSync(t *testing.T, client dynamic.Interface, namespace string) error {
	applied := object(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}}")
	_, err := client.Resource(configMaps).Namespace(namespace).Apply(t.Context(), "web", applied, metav1.ApplyOptions{FieldManager: "argocd"})
	return err
}

// expectSameObjects keeps the example in step with what `tenantmux kubeconfig` prints.
func expectSameObjects(t *testing.T, r *recipe, team, printed string) {
	t.Helper()
	lastTwo := func(manifest string) string {
		documents, described := strings.Split(manifest, "\n---\n"), ""
		for _, document := range documents[len(documents)-2:] {
			parsed := object(t, "%s", document).Object
			if data, isSecret := parsed["stringData"].(map[string]any); isSecret {
				var config any
				check(t, json.Unmarshal([]byte(data["config"].(string)), &config))
				data["config"] = config
			}
			described += fmt.Sprintln(parsed)
		}
		return described
	}
	check(t, equal(lastTwo(printed), lastTwo(readFile(t, filepath.Join(r.home, team+".yaml")))))
}
