package clients

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// Annotations that let a reader judge each version of an object.
const (
	editCount = "edits"
	writtenAt = "written"
)

// repeat counts the attempts that succeed. Failures are expected while the control plane is broken.
func repeat(ctx context.Context, pause time.Duration, attempt func() error) (successes int) {
	wait.UntilWithContext(ctx, func(context.Context) {
		if attempt() == nil {
			successes++
		}
	}, pause)
	return successes
}

// keepWriting creates, edits and deletes ConfigMaps. It never abandons a write, which could then land late.
func (c *cluster) keepWriting(ctx context.Context, namespaces []string) (writes int) {
	return repeat(ctx, 20*time.Millisecond, func() error {
		ctx, name := context.Background(), fmt.Sprint("object-", rand.IntN(8))
		objects := c.admin.CoreV1().ConfigMaps(namespaces[rand.IntN(len(namespaces))])
		stamp := func(edits int) map[string]string {
			return map[string]string{editCount: strconv.Itoa(edits), writtenAt: time.Now().Format(time.RFC3339Nano)}
		}
		current, err := objects.Get(ctx, name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			_, err = objects.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: stamp(0)}}, metav1.CreateOptions{})
		case err == nil && rand.IntN(5) == 0:
			err = objects.Delete(ctx, name, metav1.DeleteOptions{})
		case err == nil:
			current.Annotations = stamp(edits(current) + 1)
			_, err = objects.Update(ctx, current, metav1.UpdateOptions{})
		}
		return err
	})
}

func edits(object metav1.Object) int {
	count, _ := strconv.Atoi(object.GetAnnotations()[editCount]) // None means none.
	return count
}

// chaosTenant always reads its home. The lent namespaces are granted and revoked as the run goes.
type chaosTenant struct {
	*tenant
	lent          []string
	checkedEvents atomic.Int64

	mutex sync.Mutex
	// revoked has the time since which a lent namespace has certainly not been granted.
	revoked map[string]time.Time
}

func newChaosTenant(t *testing.T, c *cluster, lent []string) *chaosTenant {
	n := &chaosTenant{tenant: c.tenant(t, "chaos"), lent: lent, revoked: map[string]time.Time{}}
	n.grant(t, n.home, readConfigMaps)
	for _, namespace := range lent {
		n.revoked[namespace] = time.Time{}
		role := &rbacv1.Role{ObjectMeta: named(n.home), Rules: []rbacv1.PolicyRule{readConfigMaps}}
		_, err := c.admin.RbacV1().Roles(namespace).Create(t.Context(), role, metav1.CreateOptions{})
		check(t, err)
	}
	return n
}

// toggle counts a grant from before it is sent, and a revocation only from its confirmation.
func (n *chaosTenant) toggle(namespace string) error {
	ctx, bindings := context.Background(), n.cluster.admin.RbacV1().RoleBindings(namespace)
	n.mutex.Lock()
	_, revoked := n.revoked[namespace]
	delete(n.revoked, namespace)
	n.mutex.Unlock()
	if revoked {
		binding := &rbacv1.RoleBinding{ObjectMeta: named(n.home), Subjects: n.subjects(), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: n.home}}
		_, err := bindings.Create(ctx, binding, metav1.CreateOptions{})
		return err
	}
	if err := bindings.Delete(ctx, n.home, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.revoked[namespace] = time.Now()
	return nil
}

// settledNamespaces asks the API server, since a write that failed in a fault may yet have been stored.
func (n *chaosTenant) settledNamespaces(t *testing.T) []string {
	namespaces := []string{n.home}
	for _, namespace := range n.lent {
		_, err := n.cluster.admin.RbacV1().RoleBindings(namespace).Get(t.Context(), n.home, metav1.GetOptions{})
		if !apierrors.IsNotFound(err) {
			check(t, err)
			namespaces = append(namespaces, namespace)
		}
	}
	return namespaces
}

// foreign is true of a namespace never granted, and of a version written well after a revocation.
func (n *chaosTenant) foreign(seen metav1.Object) bool {
	namespace := seen.GetNamespace()
	if !slices.Contains(n.lent, namespace) {
		return namespace != n.home
	}
	n.mutex.Lock()
	defer n.mutex.Unlock()
	since, revoked := n.revoked[namespace]
	written, _ := time.Parse(time.RFC3339Nano, seen.GetAnnotations()[writtenAt]) // Unstamped objects count as old.
	return revoked && (since.IsZero() || written.After(since.Add(stalenessBound)))
}

// startCaches runs an informer of each flavour, and two reflectors that hardly back off. The informers
// are as users run them, and so sit out many faults; the reflectors meet nearly all.
func (n *chaosTenant) startCaches(t *testing.T, config *rest.Config) map[string]func() versions {
	caches := map[string]func() versions{}
	see := func(seen metav1.Object) {
		if n.foreign(seen) {
			t.Errorf("%s received the foreign object %s at %s", n.home, keyOf(seen), seen.GetResourceVersion())
		}
	}
	for _, f := range flavours {
		i := newInformer(config, f, configMaps)
		i.run(t, see)
		caches[f.String()+" informer"] = i.held
	}
	for _, streaming := range []bool{true, false} {
		client := kubernetes.NewForConfigOrDie(config).CoreV1().RESTClient()
		source := cache.NewListWatchFromClient(client, configMaps.Resource, metav1.NamespaceAll, fields.Everything())
		store := &checkedStore{cache.NewStore(cache.MetaNamespaceKeyFunc), t, n, see}
		reflector := cache.NewReflectorWithOptions(cache.ToListWatcherWithWatchListSemantics(source, streamingSwitch{streaming}),
			&corev1.ConfigMap{}, store, cache.ReflectorOptions{Backoff: &wait.Backoff{Duration: 200 * time.Millisecond}})
		background(t, func() { reflector.RunWithContext(t.Context()) })
		caches[flavour{"typed", streaming}.String()+" reflector"] = func() versions { return versionsOf(store) }
	}
	return caches
}

// checkedStore fails the test as soon as a watch skips or repeats an event in the tenant's home.
// A later relist would repair that before the final comparison.
type checkedStore struct {
	cache.Store
	t      *testing.T
	tenant *chaosTenant
	see    func(metav1.Object)
}

// expect takes the edit count that the store should hold before this event, or -1 for no object.
func (s *checkedStore) expect(event string, item any, want int) {
	sent := item.(metav1.Object)
	s.see(sent)
	if sent.GetNamespace() != s.tenant.home {
		return
	}
	got := -1
	if held, found, _ := s.GetByKey(keyOf(sent)); found {
		got = edits(held.(metav1.Object))
	}
	if got != want {
		s.t.Errorf("%s %s at %s should follow edit %d, and follows edit %d", event, keyOf(sent), sent.GetResourceVersion(), want, got)
	}
	s.tenant.checkedEvents.Add(1)
}

func (s *checkedStore) Add(item any) error {
	s.expect("ADDED", item, -1)
	return s.Store.Add(item)
}

func (s *checkedStore) Update(item any) error {
	s.expect("MODIFIED", item, edits(item.(metav1.Object))-1)
	return s.Store.Update(item)
}

func (s *checkedStore) Delete(item any) error {
	s.expect("DELETED", item, edits(item.(metav1.Object)))
	return s.Store.Delete(item)
}

func (s *checkedStore) Replace(items []any, version string) error {
	for _, item := range items {
		s.see(item.(metav1.Object))
	}
	return s.Store.Replace(items, version)
}
