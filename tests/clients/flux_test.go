package clients

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/fluxcd/cli-utils/pkg/flowcontrol"
	"github.com/fluxcd/pkg/ssa"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const fluxPairs = 50

var (
	// Neither bind nor escalate.
	manageRBAC = rule("create,get,patch,delete", rbacv1.GroupName, "roles,rolebindings")
)

// flux is kustomize-controller's account, impersonating a tenant's as it does for `serviceAccountName`.
type flux struct {
	*tenant
	config *rest.Config
	client client.Client
}

func newFlux(t *testing.T, c *cluster, connect func(*tenant) *rest.Config, rules ...rbacv1.PolicyRule) *flux {
	t.Helper()
	controller, n := c.tenant(t, "flux-system"), c.tenant(t, "flux")
	n.grant(t, n.home, rules...)
	controller.grant(t, n.home, rule("impersonate", "", "serviceaccounts"))
	config := connect(controller)
	config.Impersonate.UserName = n.user
	// A proxy that is already running learns of the grant a moment after the API server.
	eventually(t, "impersonation to be allowed", func() error {
		return kubernetes.NewForConfigOrDie(config).RESTClient().Get().AbsPath("/api").Do(t.Context()).Error()
	})
	made, err := client.New(config, client.Options{})
	check(t, err)
	return &flux{n, config, made}
}

// apply is what kustomize-controller does with a Kustomization's objects.
func (f *flux) apply(t *testing.T, force bool, objects ...*unstructured.Unstructured) error {
	manager := ssa.NewResourceManager(f.client, nil, ssa.Owner{Field: "kustomize-controller", Group: "kustomize.toolkit.fluxcd.io"})
	manager.SetConcurrency(4)
	options := ssa.DefaultApplyOptions()
	options.Force = force
	_, err := manager.ApplyAllStaged(t.Context(), objects, options)
	return err
}

func (f *flux) dryRun(t *testing.T, applied *unstructured.Unstructured) error {
	return f.client.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(applied), client.DryRunAll, client.FieldOwner("kustomize-controller"))
}

func role(t *testing.T, namespace, name, resource string) *unstructured.Unstructured {
	return object(t, `
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {namespace: %s, name: %s}
rules: [{apiGroups: [""], resources: [%s], verbs: [get]}]`, namespace, name, resource)
}

func binding(t *testing.T, namespace, name string) *unstructured.Unstructured {
	return object(t, `
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: %s, name: %[2]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: %[2]s}
subjects: [{kind: ServiceAccount, name: app}]`, namespace, name)
}

func with(t *testing.T, edited *unstructured.Unstructured, path string, value any) *unstructured.Unstructured {
	check(t, unstructured.SetNestedField(edited.Object, value, strings.Split(path, ".")...))
	return edited
}

// storedRBAC lists the namespace's Roles and RoleBindings, leaving out the test's own grants.
func (c *cluster) storedRBAC(t *testing.T, namespace string) versions {
	t.Helper()
	stored := versions{}
	for _, resource := range []string{"roles", "rolebindings"} {
		truth, err := c.truth(rbacv1.SchemeGroupVersion.WithResource(resource), namespace)
		check(t, err)
		for key, version := range truth {
			if !strings.HasPrefix(key, namespace+"/grant-") {
				stored[resource+" "+key] = version
			}
		}
	}
	return stored
}

func TestFluxAppliesARoleWithItsBinding(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	p := c.startProxy(t, proxyOptions{})

	t.Run("the bare server refuses", func(t *testing.T) {
		f := newFlux(t, c, func(n *tenant) *rest.Config { return c.direct(n.token) }, manageRBAC, readConfigMaps)
		expectError(t, f.apply(t, false, role(t, f.home, "app", "configmaps"), binding(t, f.home, "app")), apierrors.IsNotFound)
		check(t, c.storedRBAC(t, f.home).match(nil))
	})

	t.Run("each pair as a set of its own", func(t *testing.T) {
		f := newFlux(t, c, p.as, manageRBAC, readConfigMaps)
		for i := range fluxPairs {
			name := fmt.Sprint("app-", i)
			if err := f.apply(t, false, role(t, f.home, name, "configmaps"), binding(t, f.home, name)); err != nil {
				t.Errorf("pair %d of %d: %v", i+1, fluxPairs, err)
			}
		}
		expectStoredPairs(t, f)
	})

	t.Run("all pairs in one set", func(t *testing.T) {
		f := newFlux(t, c, p.as, manageRBAC, readConfigMaps)
		var set []*unstructured.Unstructured
		for i := range fluxPairs {
			name := fmt.Sprint("app-", i)
			set = append(set, role(t, f.home, name, "configmaps"), binding(t, f.home, name))
		}
		check(t, f.apply(t, false, set...))
		expectStoredPairs(t, f)
	})

	t.Run("the dry run answers with the real roleRef and a warning, and stores nothing", func(t *testing.T) {
		f := newFlux(t, c, p.as, manageRBAC, readConfigMaps)
		check(t, f.dryRun(t, role(t, f.home, "app", "configmaps")))
		result := f.patchBinding(t, "dryRun=All")
		var answer rbacv1.RoleBinding
		check(t, result.Into(&answer))
		check(t, equal(answer.RoleRef, rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: "app"}))
		check(t, equal(len(result.Warnings()), 1))
		check(t, c.storedRBAC(t, f.home).match(nil))
	})

	t.Run("a busy server holds the Role's dry run back", func(t *testing.T) {
		f := newFlux(t, c, p.as, manageRBAC, readConfigMaps)
		early, outcome := binding(t, f.home, "app"), make(chan error, 1)
		go func() { outcome <- f.dryRun(t, early) }()
		// The delay is this test's input: the proxy's wait for the Role has to outlast it.
		time.Sleep(time.Second)
		check(t, f.dryRun(t, role(t, f.home, "app", "configmaps")))
		check(t, <-outcome)
	})

	t.Run("Flux finds that the server has flow control", func(t *testing.T) {
		config := p.as(c.tenant(t, "flux"))
		config.Host += "/t/flux"
		enabled, err := flowcontrol.IsEnabled(t.Context(), config)
		check(t, err)
		check(t, equal(enabled, true))
	})
}

func expectStoredPairs(t *testing.T, f *flux) {
	t.Helper()
	check(t, equal(len(f.cluster.storedRBAC(t, f.home)), 2*fluxPairs))
	bindings, err := f.cluster.admin.RbacV1().RoleBindings(f.home).List(t.Context(), metav1.ListOptions{})
	check(t, err)
	for _, stored := range bindings.Items {
		check(t, equal(stored.RoleRef, rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: stored.Name}))
	}
}

func expectError(t *testing.T, err error, expected func(error) bool) {
	t.Helper()
	if !expected(err) {
		t.Errorf("wrong outcome: %v", err)
	}
}

// patchBinding applies the binding "app" with a query that goes out exactly as it is given.
func (f *flux) patchBinding(t *testing.T, query string) rest.Result {
	t.Helper()
	config := rest.CopyConfig(f.config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			request.URL.RawQuery = "fieldManager=kustomize-controller&" + query
			return next.RoundTrip(request)
		})
	})
	body, err := binding(t, f.home, "app").MarshalJSON()
	check(t, err)
	return kubernetes.NewForConfigOrDie(config).RbacV1().RESTClient().Patch(types.ApplyPatchType).
		Namespace(f.home).Resource("rolebindings").Name("app").Body(body).Do(t.Context())
}
