package clients

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"
)

var (
	configMaps = corev1.SchemeGroupVersion.WithResource("configmaps")
	secrets    = corev1.SchemeGroupVersion.WithResource("secrets")
	crds       = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

	readConfigMaps = rule("get,list,watch", "", "configmaps")
	everything     = rule("*", "*", "*")

	names atomic.Int64
)

// unique keeps tests apart on the shared control plane, with -count too.
func unique(stem string) string {
	return fmt.Sprintf("%s-%d", stem, names.Add(1))
}

func named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name}
}

// rule takes its verbs and resources separated by commas.
func rule(verbs, group, resources string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Split(verbs, ","), APIGroups: []string{group}, Resources: strings.Split(resources, ",")}
}

func object(t *testing.T, format string, arguments ...any) *unstructured.Unstructured {
	t.Helper()
	var parsed unstructured.Unstructured
	check(t, yaml.Unmarshal(fmt.Appendf(nil, format, arguments...), &parsed))
	return &parsed
}

func clientConfig(server, caFile, token string) *rest.Config {
	return &rest.Config{
		Host:            server,
		BearerToken:     token,
		TLSClientConfig: rest.TLSClientConfig{CAFile: caFile},
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
		// With a dialer of its own a client shares no connection, as if it were a separate program.
		Dial: (&net.Dialer{}).DialContext,
	}
}

func (c *cluster) namespace(t *testing.T, stem string) string {
	t.Helper()
	name := unique(stem)
	_, err := c.admin.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: named(name)}, metav1.CreateOptions{})
	check(t, err)
	return name
}

func (c *cluster) configMap(t *testing.T, namespace, name string) {
	t.Helper()
	_, err := c.admin.CoreV1().ConfigMaps(namespace).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: named(name)}, metav1.CreateOptions{})
	check(t, err)
}

// customType defines a namespaced Widget in a new group, and returns once it is served.
func (c *cluster) customType(t *testing.T) schema.GroupVersionResource {
	t.Helper()
	widgets := schema.GroupVersionResource{Group: unique("group") + ".example.com", Version: "v1", Resource: "widgets"}
	_, err := c.dynamic.Resource(crds).Create(t.Context(), object(t, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.%[1]s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
`, widgets.Group), metav1.CreateOptions{})
	check(t, err)
	eventually(t, "the custom type to be served", func() error {
		if _, err := c.admin.Discovery().ServerResourcesForGroupVersion(widgets.GroupVersion().String()); err != nil {
			return err
		}
		_, err := c.truth(widgets, metav1.NamespaceAll)
		return err
	})
	return widgets
}

func (c *cluster) widget(t *testing.T, widgets schema.GroupVersionResource, namespace, name string) {
	t.Helper()
	widget := object(t, "{apiVersion: %s, kind: Widget, metadata: {name: %s}}", widgets.GroupVersion(), name)
	_, err := c.dynamic.Resource(widgets).Namespace(namespace).Create(t.Context(), widget, metav1.CreateOptions{})
	check(t, err)
}

// tenant is a ServiceAccount in a namespace of its own. It starts with no rights.
type tenant struct {
	cluster     *cluster
	home        string
	user, token string
}

const tenantAccount = "robot"

func (c *cluster) tenant(t *testing.T, stem string) *tenant {
	t.Helper()
	home := c.namespace(t, stem)
	accounts := c.admin.CoreV1().ServiceAccounts(home)
	_, err := accounts.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: named(tenantAccount)}, metav1.CreateOptions{})
	check(t, err)
	day := int64(24 * 60 * 60)
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: &day}}
	request, err = accounts.CreateToken(t.Context(), tenantAccount, request, metav1.CreateOptions{})
	check(t, err)
	return &tenant{c, home, "system:serviceaccount:" + home + ":" + tenantAccount, request.Status.Token}
}

func (n *tenant) subjects() []rbacv1.Subject {
	return []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: n.home, Name: tenantAccount}}
}

// grant gives the tenant a Role in one namespace, and returns when the API server honours it.
// So does revoke; it needs the first rule to be one that the tenant has from no other grant.
func (n *tenant) grant(t *testing.T, namespace string, rules ...rbacv1.PolicyRule) (revoke func()) {
	t.Helper()
	name, rbac := unique("grant"), n.cluster.admin.RbacV1()
	_, err := rbac.Roles(namespace).Create(t.Context(), &rbacv1.Role{ObjectMeta: named(name), Rules: rules}, metav1.CreateOptions{})
	check(t, err)
	binding := &rbacv1.RoleBinding{ObjectMeta: named(name), Subjects: n.subjects(), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: name}}
	_, err = rbac.RoleBindings(namespace).Create(t.Context(), binding, metav1.CreateOptions{})
	check(t, err)
	n.awaitDecision(t, namespace, rules[0], true)
	return func() {
		t.Helper()
		check(t, rbac.RoleBindings(namespace).Delete(t.Context(), name, metav1.DeleteOptions{}))
		check(t, rbac.Roles(namespace).Delete(t.Context(), name, metav1.DeleteOptions{}))
		n.awaitDecision(t, namespace, rules[0], false)
	}
}

func (n *tenant) grantClusterWide(t *testing.T, rules ...rbacv1.PolicyRule) {
	t.Helper()
	name, rbac := unique("grant"), n.cluster.admin.RbacV1()
	_, err := rbac.ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: named(name), Rules: rules}, metav1.CreateOptions{})
	check(t, err)
	binding := &rbacv1.ClusterRoleBinding{ObjectMeta: named(name), Subjects: n.subjects(), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: name}}
	_, err = rbac.ClusterRoleBindings().Create(t.Context(), binding, metav1.CreateOptions{})
	check(t, err)
	n.awaitDecision(t, metav1.NamespaceAll, rules[0], true)
}

func (n *tenant) awaitDecision(t *testing.T, namespace string, rule rbacv1.PolicyRule, allowed bool) {
	t.Helper()
	resource, subresource, _ := strings.Cut(rule.Resources[0], "/")
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: n.user,
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Namespace: namespace, Verb: rule.Verbs[0], Group: rule.APIGroups[0], Resource: resource, Subresource: subresource,
		},
	}}
	eventually(t, "the API server to apply an RBAC change", func() error {
		answer, err := n.cluster.admin.AuthorizationV1().SubjectAccessReviews().Create(context.Background(), review, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		return equal(answer.Status.Allowed, allowed)
	})
}
