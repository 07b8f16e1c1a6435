package clients

import (
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

const shareChanges = 20

// watchLength replaces a reflector's 5 to 10 minutes. It outlasts the 10 s after which a doubted resume gets its 410.
const watchLength = 15 * time.Second

// shortWatches has a client's watches time out early, and notes when the latest was sent.
type shortWatches struct {
	sent atomic.Pointer[time.Time]
}

func (s *shortWatches) wrap(config *rest.Config) *rest.Config {
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			query, sent := request.URL.Query(), time.Now()
			if !query.Has("watch") {
				return next.RoundTrip(request)
			}
			request = request.Clone(request.Context())
			query.Set("timeoutSeconds", fmt.Sprint(watchLength.Seconds()))
			request.URL.RawQuery = query.Encode()
			defer s.sent.Store(&sent)
			return next.RoundTrip(request)
		})
	})
	return config
}

func (s *shortWatches) sentAfter(moment time.Time) bool {
	sent := s.sent.Load()
	return sent != nil && sent.After(moment)
}

func TestInformersNeverListAgainThroughGrantsRevocationsAndTimeouts(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	n, widgets := c.tenant(t, "churn"), c.customType(t)
	readWidgets := rule("list,watch", widgets.Group, widgets.Resource)
	n.grant(t, n.home, readConfigMaps, readWidgets)
	create := func(namespace, name string) {
		c.configMap(t, namespace, name)
		c.widget(t, widgets, namespace, name)
	}
	create(n.home, "first")
	p := c.startProxy(t, proxyOptions{})

	type follower struct {
		*informer
		resource schema.GroupVersionResource
		watches  *shortWatches
	}
	var followers []follower
	for _, f := range flavours {
		resource, watches := widgets, &shortWatches{}
		if f.client == "typed" {
			resource = configMaps
		}
		i := newInformer(watches.wrap(p.as(n)), f, resource)
		i.run(t, func(seen metav1.Object) {
			if seen.GetName() == "after-revocation" {
				t.Errorf("the %s informer received %s", f, keyOf(seen))
			}
		})
		followers = append(followers, follower{i, resource, watches})
	}
	converge := func(namespaces ...string) {
		t.Helper()
		for _, f := range followers {
			c.converges(t, f.flavour.String(), f.held, f.resource, namespaces...)
			if reads := f.requests.fullReads(); reads != 1 {
				t.Fatalf("the %s informer has read everything %d times", f.flavour, reads)
			}
		}
	}
	awaitWatchesNewerThan := func(moment func() time.Time) {
		t.Helper()
		eventually(t, "every informer to have a new watch", func() error {
			for _, f := range followers {
				if !f.watches.sentAfter(moment()) {
					return fmt.Errorf("the %s informer has none", f.flavour)
				}
			}
			return nil
		})
	}
	// A change that falls between two watches rightly costs a list, so none starts when a watch is about to end.
	freshEnough := func() time.Time { return time.Now().Add(-watchLength * 2 / 3) }
	converge(n.home)

	for range shareChanges {
		lent := c.namespace(t, "lent")
		create(lent, "first")
		awaitWatchesNewerThan(freshEnough)
		revoke := n.grant(t, lent, readConfigMaps, readWidgets)
		converge(n.home, lent)
		awaitWatchesNewerThan(freshEnough)
		revoke()
		converge(n.home)
		create(lent, "after-revocation")
	}
	// The first resume follows the changes, and the second shows that the first ran to its end.
	for range 2 {
		now := time.Now()
		awaitWatchesNewerThan(func() time.Time { return now })
	}
	create(n.home, "last")
	converge(n.home)
}

// Neither of these clients survives a 410.
func TestKubectlAndPythonWatchThroughGrantsAndRevocations(t *testing.T) {
	t.Parallel()
	install := exec.Command("../../scripts/install-tool", "python-kubernetes")
	var complaints strings.Builder
	install.Stderr = &complaints
	python, err := install.Output()
	if err != nil {
		t.Fatalf("cannot install the Python client: %v\n%s", err, &complaints)
	}
	c := sharedCluster(t)
	n := c.tenant(t, "watchers")
	n.grant(t, n.home, readConfigMaps)
	c.configMap(t, n.home, "first")
	m := n.terminal(t, c.startProxy(t, proxyOptions{}).url())
	script := exec.Command(strings.TrimSpace(string(python)), "testdata/watch.py")
	script.Env = m.env
	watchers := []*process{startProcess(t, script), m.kubectl(t, "get", "configmaps", "-A", "-w", "--output-watch-events")}
	expect := func(event, namespace, name string) {
		t.Helper()
		for _, watcher := range watchers {
			watcher.prints(t, event+" +"+namespace+" +"+name)
		}
	}
	// The first comes from kubectl's list, so only the second shows that its watch is open.
	expect("ADDED", n.home, "first")
	c.configMap(t, n.home, "second")
	expect("ADDED", n.home, "second")

	for range shareChanges {
		lent := c.namespace(t, "lent")
		c.configMap(t, lent, "settings")
		revoke := n.grant(t, lent, readConfigMaps)
		expect("ADDED", lent, "settings")
		revoke()
		expect("DELETED", lent, "settings")
		c.configMap(t, lent, "after-revocation")
	}
	c.configMap(t, n.home, "last")
	expect("ADDED", n.home, "last")
	for _, watcher := range watchers {
		expectNoText(t, watcher.output.String(), "after-revocation")
		check(t, equal(strings.Count(watcher.output.String(), "settings"), 2*shareChanges))
	}
}
