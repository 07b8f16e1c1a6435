package clients

import (
	"context"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const reconciledLabel = "example.com/reconciled"

// The operator wants every Secret, and a cluster-scoped type.
func testOperatorRecipe(t *testing.T, c *cluster) {
	r := c.recipe(t, "recipes/operators.md", "team-", "argo-rollouts")
	home, lent, foreign := r.local("argo-rollouts"), r.local("team-a"), c.namespace(t, "foreign")
	r.install(t, "operator.yaml", "clusteranalysistemplates")
	r.run(t, "kubectl create namespace "+lent)
	create := func(name string, namespaces ...string) {
		for _, namespace := range namespaces {
			_, err := c.admin.CoreV1().Secrets(namespace).Create(t.Context(), &corev1.Secret{ObjectMeta: named(name)}, metav1.CreateOptions{})
			check(t, err)
		}
	}
	create("first", home, lent, foreign)
	template := object(t, "{apiVersion: argoproj.io/v1alpha1, kind: ClusterAnalysisTemplate, metadata: {name: %s}}", home)
	templates := template.GroupVersionKind().GroupVersion().WithResource("clusteranalysistemplates")
	_, err := c.dynamic.Resource(templates).Create(t.Context(), template, metav1.CreateOptions{})
	check(t, err)

	r.startProxy(t, r.block(t, "Narrow its view", "yaml"))
	r.follow(t, "Replace its ClusterRoleBinding")
	r.follow(t, "Point it at the proxy")
	// A stranger's invitation, which the entry keeps out of the view.
	r.run(t, strings.ReplaceAll(r.block(t, "Give it a namespace", "sh"), lent, foreign))
	connection := c.configOfDeployment(t, home, home)
	awaitForbidden(t, "the operator's list at the API server", func() error {
		direct := kubernetes.NewForConfigOrDie(c.direct(connection.BearerToken))
		_, err := direct.CoreV1().Secrets(metav1.NamespaceAll).List(t.Context(), metav1.ListOptions{})
		return err
	})

	repeatable := true // With -count, the controller's name is used again.
	m, err := manager.New(connection, manager.Options{
		LeaderElection: true, LeaderElectionID: "operator", LeaderElectionNamespace: home,
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: &repeatable},
	})
	check(t, err)
	check(t, builder.ControllerManagedBy(m).
		For(&corev1.Secret{}).
		Watches(template, handler.Funcs{}).
		Complete(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			if !slices.Contains([]string{home, lent}, request.Namespace) || request.String() == lent+"/after-revocation" {
				t.Errorf("the operator saw %s", request)
			}
			return reconcile.Result{}, labelSecret(ctx, m.GetClient(), request.NamespacedName)
		})))
	background(t, func() {
		if err := m.Start(t.Context()); err != nil && t.Context().Err() == nil {
			t.Errorf("the manager stopped: %v", err)
		}
	})

	cached := func() versions {
		var list corev1.SecretList
		check(t, m.GetClient().List(t.Context(), &list))
		held := versions{}
		for _, secret := range list.Items {
			held[keyOf(&secret)] = secret.ResourceVersion
		}
		return held
	}
	unreconciled := func(namespace string) int {
		list, err := c.admin.CoreV1().Secrets(namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "!" + reconciledLabel})
		check(t, err)
		return len(list.Items)
	}
	reconciles := func(namespaces ...string) {
		t.Helper()
		for _, namespace := range namespaces {
			eventually(t, "no unreconciled Secret in "+namespace, func() error { return equal(unreconciled(namespace), 0) })
		}
		c.converges(t, "the manager", cached, secrets, namespaces...)
	}
	reconciles(home)
	check(t, equal(unreconciled(lent), 1))
	check(t, m.GetCache().Get(t.Context(), client.ObjectKeyFromObject(template), template.DeepCopy()))

	r.follow(t, "Give it a namespace")
	reconciles(home, lent)
	create("while-granted", foreign, lent)
	reconciles(home, lent)

	r.run(t, r.local("kubectl -n team-a delete rolebinding argo-rollouts"))
	reconciles(home)
	create("after-revocation", foreign, lent, home)
	reconciles(home)
	check(t, equal(unreconciled(lent), 1))
	check(t, equal(unreconciled(foreign), 3))
}

func labelSecret(ctx context.Context, cluster client.Client, key client.ObjectKey) error {
	var secret corev1.Secret
	if err := cluster.Get(ctx, key, &secret); err != nil {
		return client.IgnoreNotFound(err)
	}
	if metav1.HasLabel(secret.ObjectMeta, reconciledLabel) {
		return nil
	}
	original := client.MergeFrom(secret.DeepCopy())
	metav1.SetMetaDataLabel(&secret.ObjectMeta, reconciledLabel, "true")
	return cluster.Patch(ctx, &secret, original)
}
