package clients

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

// Below this, the allocator and the bounded caches are still growing to their working size.
const longSoak = 10 * time.Minute

// Series with these labels alone come from a fixed set, and appear when they are first counted.
var fixedSeries = regexp.MustCompile(`^\w+(\{((route|code|reason|result|what|le)="[^"]*",?)*\})?$`)

// TestSoak has tenants, tokens, CRDs and watches come and go for SOAK_DURATION.
func TestSoak(t *testing.T) {
	t.Parallel()
	duration := durationFromEnv(t, "SOAK_DURATION", 10*time.Second)
	c := ownCluster(t)
	p := c.startProxy(t, proxyOptions{config: "{cache: {idleTimeout: 2s, historyBytes: 1Mi}, resources: {configmaps: {cache: warm}}}"})
	upstreamWatches := p.gauge(t, "upstream_watches")
	settle := func() {
		t.Helper()
		for _, gauge := range []string{"watches", "forwarded_streams", "connections"} {
			p.awaitGauge(t, gauge, 0)
		}
		p.awaitGauge(t, "upstream_watches", upstreamWatches)
	}
	soakRound(t, p)
	settle()
	descriptors, series := p.descriptors(t), p.series(t)

	var heap []float64
	started, logged := time.Now(), time.Time{}
	for round := 1; round <= 3 || time.Since(started) < duration; round++ {
		soakRound(t, p)
		heap = append(heap, p.heapMiB(t))
		if time.Since(logged) > duration/20 {
			logged = time.Now()
			t.Logf("%5.0fs round %d: %.1f MiB, %d descriptors, %d series, %d upstream watches",
				time.Since(started).Seconds(), round, p.heapMiB(t), p.descriptors(t), len(p.series(t)), p.gauge(t, "upstream_watches"))
		}
	}

	settle()
	p.awaitDescriptors(t, descriptors)
	eventually(t, "the series of departed types and tenants to go", func() error {
		left := slices.DeleteFunc(slices.Sorted(maps.Keys(p.series(t))), func(name string) bool {
			_, known := series[name]
			return known || fixedSeries.MatchString(name)
		})
		if len(left) > 0 {
			return fmt.Errorf("%d are left, such as %s", len(left), left[0])
		}
		return nil
	})
	if duration >= longSoak {
		quarter := len(heap) / 4
		second, last := median(heap[quarter:2*quarter]), median(heap[3*quarter:])
		t.Logf("median memory: %.1f MiB in the second quarter, %.1f MiB in the last", second, last)
		if last > 1.1*second+2 {
			t.Error("memory does not level off")
		}
	}
}

func median(samples []float64) float64 {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

// soakRound brings a type and three tenants, proves that their watches work, and removes them all.
func soakRound(t *testing.T, p *proxy) {
	t.Helper()
	c, ctx := p.cluster, t.Context()
	widgets := c.customType(t)
	for _, leaving := range []string{"hangs up", "is revoked", "loses its type"} {
		n := c.tenant(t, "soak")
		revoke := n.grant(t, n.home, readConfigMaps, rule("list,watch", widgets.Group, widgets.Resource))
		transport, err := rest.HTTPClientFor(p.as(n))
		check(t, err)
		client, err := dynamic.NewForConfigAndClient(p.as(n), transport)
		check(t, err)

		var watches []watch.Interface
		for _, resource := range []schema.GroupVersionResource{widgets, configMaps} {
			for _, namespace := range []string{n.home, metav1.NamespaceAll} {
				// The proxy learns of a new grant and a new type a moment after the API server.
				eventually(t, "a watch to open", func() error {
					opened, err := client.Resource(resource).Namespace(namespace).Watch(ctx, metav1.ListOptions{ResourceVersion: "0"})
					if err == nil {
						watches = append(watches, opened)
					}
					return err
				})
			}
		}
		c.widget(t, widgets, n.home, "object")
		c.configMap(t, n.home, "object")
		for _, w := range watches {
			check(t, equal(nextEvent(t, w).Type, watch.Added))
		}

		switch leaving {
		case "is revoked":
			revoke()
			expectEnd(t, watches...)
		case "loses its type":
			check(t, c.dynamic.Resource(crds).Delete(ctx, widgets.GroupResource().String(), metav1.DeleteOptions{}))
			expectEnd(t, watches[:2]...)
		}
		for _, w := range watches {
			w.Stop()
		}
		eventually(t, "the tenant's connection to close", func() error {
			utilnet.CloseIdleConnectionsFor(transport.Transport)
			return equal(p.gauge(t, "connections"), 0)
		})
		c.purge(t, n.home)
	}
}

// nextEvent has no type if the watch has ended.
func nextEvent(t *testing.T, w watch.Interface) (event watch.Event) {
	t.Helper()
	select {
	case event = <-w.ResultChan():
	case <-time.After(patience):
		t.Fatal("a watch stayed silent")
	}
	return event
}

func expectEnd(t *testing.T, watches ...watch.Interface) {
	t.Helper()
	for _, w := range watches {
		for nextEvent(t, w).Type != "" {
		}
	}
}

// purge does the work of the namespace controller, which is not running.
func (c *cluster) purge(t *testing.T, namespace string) {
	t.Helper()
	rbac := rbacv1.SchemeGroupVersion
	for _, resource := range []schema.GroupVersionResource{
		configMaps, corev1.SchemeGroupVersion.WithResource("serviceaccounts"), rbac.WithResource("rolebindings"), rbac.WithResource("roles"),
	} {
		check(t, c.dynamic.Resource(resource).Namespace(namespace).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	}
	namespaces := c.admin.CoreV1().Namespaces()
	check(t, namespaces.Delete(t.Context(), namespace, metav1.DeleteOptions{}))
	terminating, err := namespaces.Get(t.Context(), namespace, metav1.GetOptions{})
	check(t, err)
	terminating.Spec.Finalizers = nil
	_, err = namespaces.Finalize(t.Context(), terminating, metav1.UpdateOptions{})
	check(t, err)
}
