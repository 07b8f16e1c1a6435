package clients

import (
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The proxy may pass a binding's dry run only where the real writes would succeed.
func TestFluxDryRunsThatMustStillFail(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	p := c.startProxy(t, proxyOptions{})
	readSecrets := rule("get", "", "secrets")

	// Each case returns the outcome of its last step, before which the Role "app" passed a dry run.
	cases := []struct {
		name     string
		expected func(error) bool
		run      func(t *testing.T, f *flux) error
	}{
		{"a Role beyond the caller's rights", apierrors.IsNotFound, func(t *testing.T, f *flux) error {
			expectError(t, f.apply(t, false, role(t, f.home, "greedy", "secrets"), binding(t, f.home, "greedy")), func(err error) bool {
				return apierrors.IsForbidden(err) || apierrors.IsNotFound(err)
			})
			return f.dryRun(t, binding(t, f.home, "greedy"))
		}},
		{"a Role whose latest dry run failed", apierrors.IsNotFound, func(t *testing.T, f *flux) error {
			expectError(t, f.dryRun(t, role(t, f.home, "app", "secrets")), apierrors.IsForbidden)
			return f.dryRun(t, binding(t, f.home, "app"))
		}},
		{"a caller who may escalate", apierrors.IsNotFound, func(t *testing.T, f *flux) error {
			f.grant(t, f.home, rule("escalate", rbacv1.GroupName, "roles"))
			check(t, f.dryRun(t, role(t, f.home, "app", "secrets")))
			return f.dryRun(t, binding(t, f.home, "app"))
		}},
		{"a Role that another identity dry-ran", apierrors.IsNotFound, func(t *testing.T, f *flux) error {
			other := newFlux(t, c, p.as, manageRBAC)
			other.grant(t, f.home, manageRBAC, readConfigMaps)
			return other.dryRun(t, binding(t, f.home, "app"))
		}},
		{"a mistyped name", apierrors.IsNotFound, func(t *testing.T, f *flux) error {
			return f.apply(t, false, role(t, f.home, "app", "configmaps"), with(t, binding(t, f.home, "app"), "roleRef.name", "ap"))
		}},
		{"another namespace", apierrors.IsNotFound, func(t *testing.T, f *flux) error {
			elsewhere := c.namespace(t, "elsewhere")
			f.grant(t, elsewhere, manageRBAC, readConfigMaps)
			return f.apply(t, false, role(t, f.home, "app", "configmaps"), binding(t, elsewhere, "app"))
		}},
		{"rights narrowed in between", apierrors.IsNotFound, func(t *testing.T, f *flux) error {
			revoke := f.grant(t, f.home, readSecrets)
			check(t, f.dryRun(t, role(t, f.home, "app", "secrets")))
			check(t, f.dryRun(t, binding(t, f.home, "app")))
			revoke()
			return f.dryRun(t, binding(t, f.home, "app"))
		}},
		{"a missing ClusterRole", apierrors.IsNotFound, func(t *testing.T, f *flux) error {
			return f.apply(t, false, role(t, f.home, "app", "configmaps"), with(t, binding(t, f.home, "app"), "roleRef.kind", "ClusterRole"))
		}},
		{"an invalid subject", apierrors.IsInvalid, func(t *testing.T, f *flux) error {
			subjects := []any{map[string]any{"kind": "Robot", "name": "app"}}
			return f.apply(t, false, role(t, f.home, "app", "configmaps"), with(t, binding(t, f.home, "app"), "subjects", subjects))
		}},
		{"a caller who may not create bindings", apierrors.IsForbidden, func(t *testing.T, f *flux) error {
			elsewhere := c.namespace(t, "elsewhere")
			f.grant(t, elsewhere, rule("create,get,patch", rbacv1.GroupName, "roles"), rule("get,patch", rbacv1.GroupName, "rolebindings"), readConfigMaps)
			return f.apply(t, false, role(t, elsewhere, "app", "configmaps"), binding(t, elsewhere, "app"))
		}},
		{"a policy that finds the stand-in invalid", apierrors.IsNotFound, func(t *testing.T, f *flux) error {
			allowOnlyRoles(t, f, metav1.StatusReasonInvalid)
			return f.dryRun(t, binding(t, f.home, "app"))
		}},
		{"a policy that forbids the stand-in", apierrors.IsNotFound, func(t *testing.T, f *flux) error {
			allowOnlyRoles(t, f, metav1.StatusReasonForbidden)
			return f.dryRun(t, binding(t, f.home, "app"))
		}},
		{"a real write", apierrors.IsNotFound, func(t *testing.T, f *flux) error {
			// The API server takes none of these for a dry run.
			for _, query := range []string{"dryrun=All", "x=1;dryRun=All", "dryRun=All;x=1"} {
				expectError(t, f.patchBinding(t, query).Error(), apierrors.IsNotFound)
			}
			return f.patchBinding(t, "").Error()
		}},
	}
	for _, test := range cases {
		t.Run(test.name, func(t *testing.T) {
			f := newFlux(t, c, p.as, manageRBAC, readConfigMaps)
			check(t, f.dryRun(t, role(t, f.home, "app", "configmaps")))
			expectError(t, test.run(t, f), test.expected)
			check(t, c.storedRBAC(t, f.home).match(nil))
		})
	}

	// With force, Flux answers a 409 or 422 by deleting the object, so a stand-in must not cause one.
	t.Run("an existing binding survives force", func(t *testing.T) {
		f := newFlux(t, c, p.as, manageRBAC, readConfigMaps)
		existing := &rbacv1.RoleBinding{ObjectMeta: named("app"), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "app"}}
		_, err := c.admin.RbacV1().RoleBindings(f.home).Create(t.Context(), existing, metav1.CreateOptions{})
		check(t, err)
		before := c.storedRBAC(t, f.home)
		expectError(t, f.apply(t, true, role(t, f.home, "app", "configmaps"), binding(t, f.home, "app")), apierrors.IsNotFound)
		check(t, c.storedRBAC(t, f.home).match(before))
	})
}

// allowOnlyRoles has admission refuse bindings to ClusterRoles in the tenant's namespace, in words that name no field.
func allowOnlyRoles(t *testing.T, f *flux, reason metav1.StatusReason) {
	t.Helper()
	for resource, manifest := range map[string]string{
		"validatingadmissionpolicies": `
kind: ValidatingAdmissionPolicy
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules: [{apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], resources: [rolebindings], operations: [CREATE]}]
  validations: [{expression: "object.roleRef.kind == 'Role'", message: ask the platform team, reason: %[2]s}]`,
		"validatingadmissionpolicybindings": `
kind: ValidatingAdmissionPolicyBinding
spec: {policyName: %[1]s, validationActions: [Deny]}`,
	} {
		made := object(t, "apiVersion: admissionregistration.k8s.io/v1\nmetadata: {name: %[1]s}"+manifest, f.home, reason)
		_, err := f.cluster.dynamic.Resource(admissionv1.SchemeGroupVersion.WithResource(resource)).Create(t.Context(), made, metav1.CreateOptions{})
		check(t, err)
	}
	eventually(t, "the policy to be enforced", func() error {
		refused := with(t, with(t, binding(t, f.home, "probe"), "roleRef.kind", "ClusterRole"), "roleRef.name", "system:basic-user")
		return equal(apierrors.ReasonForError(f.dryRun(t, refused)), reason)
	})
}
