package clients

import (
	"context"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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

// The operator wants every Secret, and a cluster-scoped type, but it has only Roles.
func TestOperatorWithOnlyNamespaceRolesReconcilesItsShare(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	operator, lent, foreign := c.tenant(t, "operator"), c.namespace(t, "lent"), c.namespace(t, "foreign")
	manageSecrets := rule("list,watch,get,patch", "", "secrets")
	operator.grant(t, operator.home, manageSecrets, rule("get,create,update", "coordination.k8s.io", "leases"), rule("create", "", "events"))
	create := func(name string, namespaces ...string) {
		for _, namespace := range namespaces {
			_, err := c.admin.CoreV1().Secrets(namespace).Create(t.Context(), &corev1.Secret{ObjectMeta: named(name)}, metav1.CreateOptions{})
			check(t, err)
		}
	}
	create("first", operator.home, lent, foreign)
	class := &storagev1.StorageClass{ObjectMeta: named(unique("class")), Provisioner: "example.com/none"}
	_, err := c.admin.StorageV1().StorageClasses().Create(t.Context(), class, metav1.CreateOptions{})
	check(t, err)

	_, err = kubernetes.NewForConfigOrDie(c.direct(operator.token)).CoreV1().Secrets(metav1.NamespaceAll).List(t.Context(), metav1.ListOptions{})
	if !apierrors.IsForbidden(err) {
		t.Fatalf("the API server should refuse the operator's list, and answered: %v", err)
	}

	p := c.startProxy(t, proxyOptions{config: fmt.Sprintf("tenants: [{name: operator, match: {users: [%q]}, unreadable: empty}]", operator.user)})
	repeatable := true // With -count, the controller's name is used again.
	m, err := manager.New(p.as(operator), manager.Options{
		LeaderElection: true, LeaderElectionID: "operator", LeaderElectionNamespace: operator.home,
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: &repeatable},
	})
	check(t, err)
	check(t, builder.ControllerManagedBy(m).
		For(&corev1.Secret{}).
		Watches(&storagev1.StorageClass{}, &handler.EnqueueRequestForObject{}).
		Complete(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			if !slices.Contains([]string{operator.home, lent}, request.Namespace) || request.String() == lent+"/after-revocation" {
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
	reconciles(operator.home)
	check(t, equal(unreconciled(lent), 1))

	revoke := operator.grant(t, lent, manageSecrets)
	reconciles(operator.home, lent)
	create("while-granted", foreign, lent)
	reconciles(operator.home, lent)

	revoke()
	reconciles(operator.home)
	create("after-revocation", foreign, lent, operator.home)
	reconciles(operator.home)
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
