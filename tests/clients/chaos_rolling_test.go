package clients

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// TestChaosRollingRestart restarts both API servers and both replicas in turn, once or for CHAOS_DURATION.
// The servers also send GOAWAY as often as they can be told to.
func TestChaosRollingRestart(t *testing.T) {
	t.Parallel()
	duration := durationFromEnv(t, "CHAOS_DURATION", time.Second)
	c := ownCluster(t, "--balanced", "--", "--goaway-chance=0.02", "--shutdown-delay-duration=2s")
	n, foreign := newChaosTenant(t, c, nil), c.tenant(t, "direct")
	for _, writer := range []*tenant{n.tenant, foreign} {
		writer.grant(t, writer.home, rule("create,patch,delete", "", "configmaps"))
	}

	// A Service picks a replica for each connection, and leaves it to the client to repeat a request.
	var ready atomic.Pointer[[]*proxy]
	warm := proxyOptions{config: "resources: {configmaps: {cache: warm}}"}
	ready.Store(&[]*proxy{c.startProxy(t, warm), c.startProxy(t, warm)})
	service := startLinkTo(t, func() string { return (*ready.Load())[rand.IntN(2)].address })
	throughProxy := clientConfig(service.url, c.ProxyCA, n.token)
	caches := n.startCaches(t, throughProxy)
	converge := func(marker string) {
		t.Helper()
		c.configMap(t, n.home, marker)
		for name, held := range caches {
			c.converges(t, name, held, configMaps, n.home)
		}
	}
	converge("first")

	writing, stopWriting := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	t.Cleanup(writers.Wait)
	proxied, direct := &writeLog{t: t, namespace: n.home}, &writeLog{t: t, namespace: foreign.home}
	for range 3 {
		writers.Go(func() { proxied.keepWriting(writing, throughProxy) })
		writers.Go(func() { direct.keepWriting(writing, c.direct(foreign.token)) })
	}
	started, rounds := time.Now(), 0
	for ; rounds == 0 || time.Since(started) < duration; rounds++ {
		c.command(t, "roll-apiservers")
		for range 2 {
			old := *ready.Load()
			ready.Store(&[]*proxy{old[1], c.startProxy(t, warm)})
			old[0].drain(t)
		}
	}
	stopWriting()
	writers.Wait()

	calm := time.Now()
	converge("last")
	t.Logf("%d rounds in %.0fs. Through the proxy: %s. Directly: %s. %d caches converged after %.0fs, with %d events checked",
		rounds, calm.Sub(started).Seconds(), proxied, direct, len(caches), time.Since(calm).Seconds(), n.checkedEvents.Load())
	if proxied.failed.Load() > direct.failed.Load() {
		t.Error("more writes failed through the proxy than directly")
	}
	if proxied.succeeded.Load() == 0 || direct.succeeded.Load() == 0 || n.checkedEvents.Load() == 0 {
		t.Error("the run proves nothing")
	}
	proxied.expectNoLeftovers(c)
}

// writeLog counts the writes to one namespace. Each of them shows if it is applied twice.
type writeLog struct {
	t                         *testing.T
	namespace                 string
	serial, succeeded, failed atomic.Int64
	// deleted holds the generateName of each object whose writes have all succeeded.
	deleted sync.Map
}

func (w *writeLog) String() string {
	return fmt.Sprintf("%d writes succeeded and %d failed", w.succeeded.Load(), w.failed.Load())
}

// keepWriting is one unmodified client, which repeats only what client-go repeats by itself.
func (w *writeLog) keepWriting(ctx context.Context, config *rest.Config) {
	objects := kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps(w.namespace)
	repeat(ctx, 50*time.Millisecond, func() error { return w.writeObject(objects) })
}

// writeObject creates, edits and deletes one. A second create leaves an object behind, and a second edit or delete is refused.
func (w *writeLog) writeObject(objects typedcorev1.ConfigMapInterface) error {
	ctx, stem := context.Background(), "write-"+strconv.FormatInt(w.serial.Add(1), 10)+"-"
	draft := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: stem, Annotations: map[string]string{editCount: "0"}}}
	created, err := objects.Create(ctx, draft, metav1.CreateOptions{})
	if w.record("create", err) != nil {
		return err
	}
	edit := fmt.Appendf(nil, `[{"op":"test","path":%[1]q,"value":"0"},{"op":"replace","path":%[1]q,"value":"1"}]`, "/metadata/annotations/"+editCount)
	_, err = objects.Patch(ctx, created.Name, types.JSONPatchType, edit, metav1.PatchOptions{})
	if w.record("patch", err) != nil {
		return err
	}
	if err = w.record("delete", objects.Delete(ctx, created.Name, metav1.DeleteOptions{})); err == nil {
		w.deleted.Store(stem, nil)
	}
	return err
}

func (w *writeLog) record(verb string, err error) error {
	switch {
	case err == nil:
		w.succeeded.Add(1)
	case apierrors.IsInvalid(err) || apierrors.IsNotFound(err):
		w.t.Errorf("a %s in %s was applied twice: %v", verb, w.namespace, err)
	default:
		w.failed.Add(1)
		w.t.Logf("a %s in %s failed: %v", verb, w.namespace, err)
	}
	return err
}

func (w *writeLog) expectNoLeftovers(c *cluster) {
	list, err := c.admin.CoreV1().ConfigMaps(w.namespace).List(w.t.Context(), metav1.ListOptions{})
	check(w.t, err)
	for _, item := range list.Items {
		if _, deleted := w.deleted.Load(item.GenerateName); deleted {
			w.t.Errorf("a create in %s was applied twice, and left %s", w.namespace, item.Name)
		}
	}
}
