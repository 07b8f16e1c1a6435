package clients

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A short bound lets a short run stall past it.
const (
	stalenessBound = 4 * time.Second
	chaosConfig    = "{authorization: {stalenessBound: 4s}, resources: {configmaps: {cache: warm}}}"
)

// fleet is two replicas behind a balancer, each with its own link to the API server.
type fleet struct {
	cluster  *cluster
	links    [2]*link
	replicas [2]*proxy
	balancer *balancer
}

func startFleet(t *testing.T, c *cluster) *fleet {
	f := &fleet{cluster: c, balancer: c.startBalancer(t)}
	for i := range f.replicas {
		f.links[i] = c.startLink(t)
		f.replicas[i] = c.startProxy(t, proxyOptions{config: chaosConfig, upstream: f.links[i].url})
	}
	f.balancer.use(f.replicas[:]...)
	return f
}

func (f *fleet) replace(t *testing.T, i int, stop func(*proxy)) {
	f.balancer.use(f.replicas[1-i])
	stop(f.replicas[i])
	f.replicas[i] = f.cluster.startProxy(t, proxyOptions{config: chaosConfig, upstream: f.links[i].url})
	f.balancer.use(f.replicas[:]...)
}

func (p *proxy) drain(t *testing.T) {
	t.Helper()
	p.signal(t, syscall.SIGTERM)
	p.succeeds(t)
}

type fault struct {
	name string
	// cause returns when the fault has been mended.
	cause func(replica int, length time.Duration)
}

func (f *fleet) faults(t *testing.T) []fault {
	return []fault{
		{"kill a replica", func(i int, _ time.Duration) { f.replace(t, i, (*proxy).kill) }},
		{"drain a replica", func(i int, _ time.Duration) { f.replace(t, i, func(p *proxy) { p.drain(t) }) }},
		{"suspend a replica", func(i int, length time.Duration) {
			f.replicas[i].signal(t, syscall.SIGSTOP)
			time.Sleep(length)
			f.replicas[i].signal(t, syscall.SIGCONT)
		}},
		{"cut a replica's link", func(i int, _ time.Duration) { f.links[i].cut() }},
		{"stall a replica's link", func(i int, length time.Duration) {
			defer f.links[i].stall()()
			time.Sleep(length + stalenessBound/2)
		}},
		{"freeze etcd", func(_ int, length time.Duration) {
			f.cluster.command(t, "freeze-etcd")
			time.Sleep(length)
			f.cluster.command(t, "thaw-etcd")
		}},
		{"restart the API server", func(int, time.Duration) {
			f.cluster.command(t, "kill-apiserver")
			f.cluster.command(t, "start-apiserver")
		}},
	}
}

// TestChaos causes every kind of fault at least once, and goes on for CHAOS_DURATION.
// CHAOS_SEED repeats an order of faults, though not the timing of a run.
func TestChaos(t *testing.T) {
	t.Parallel()
	duration, seed := durationFromEnv(t, "CHAOS_DURATION", 25*time.Second), rand.Uint64()
	if text := os.Getenv("CHAOS_SEED"); text != "" {
		var err error
		seed, err = strconv.ParseUint(text, 10, 64)
		check(t, err)
	}
	t.Logf("CHAOS_SEED=%d", seed)
	random := rand.New(rand.NewPCG(seed, 0))

	c := ownCluster(t)
	lent := []string{c.namespace(t, "lent"), c.namespace(t, "lent")}
	namespaces := append([]string{c.namespace(t, "foreign")}, lent...)
	tenants := make([]*chaosTenant, 3)
	for i := range tenants {
		tenants[i] = newChaosTenant(t, c, lent)
		namespaces = append(namespaces, tenants[i].home)
	}
	f := startFleet(t, c)
	caches := map[string]chaosCache{}
	for _, n := range tenants {
		for name, held := range n.startCaches(t, clientConfig(f.balancer.url, c.ProxyCA, n.token)) {
			caches[n.home+" "+name] = chaosCache{n, held}
		}
	}
	converge := func() {
		t.Helper()
		for name, cache := range caches {
			c.converges(t, name, cache.held, configMaps, cache.tenant.settledNamespaces(t)...)
		}
	}
	for _, namespace := range namespaces {
		c.configMap(t, namespace, "untouched")
	}
	converge()

	churning, stopChurn := context.WithCancel(t.Context())
	var churn sync.WaitGroup
	t.Cleanup(churn.Wait)
	var writes, rbacChanges, faults int
	churn.Go(func() { writes = c.keepWriting(churning, namespaces) })
	churn.Go(func() {
		// The first tenant's rights stay as they are, since a change during a fault may cause a relist, which
		// would hide an event that it lost.
		rbacChanges = repeat(churning, 1500*time.Millisecond, func() error {
			return tenants[1+rand.IntN(len(tenants)-1)].toggle(lent[rand.IntN(len(lent))])
		})
	})
	started := time.Now()
	for kinds := f.faults(t); faults < len(kinds) || time.Since(started) < duration; faults++ {
		if faults%len(kinds) == 0 {
			random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
		}
		time.Sleep(time.Second)
		kind, replica := kinds[faults%len(kinds)], random.IntN(len(f.replicas))
		t.Logf("%5.1fs %s (%d)", time.Since(started).Seconds(), kind.name, replica)
		kind.cause(replica, time.Second+time.Duration(random.Int64N(int64(stalenessBound))))
	}
	stopChurn()
	churn.Wait()

	calm := time.Now()
	converge()
	// The caches must be following again, not merely equal for the moment.
	for _, namespace := range namespaces {
		c.configMap(t, namespace, "last")
	}
	converge()
	t.Logf("%d caches converged %.0fs after %d faults, %d writes and %d RBAC changes", len(caches), time.Since(calm).Seconds(), faults, writes, rbacChanges)
	if writes == 0 || rbacChanges == 0 || tenants[0].checkedEvents.Load() == 0 {
		t.Errorf("the run proves nothing: only %d events were checked", tenants[0].checkedEvents.Load())
	}
}

type chaosCache struct {
	tenant *chaosTenant
	held   func() versions
}

func TestRollingRestartWithWarmTypesCausesNoRelist(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	n, second, foreign := c.tenant(t, "rolling"), c.namespace(t, "second"), c.namespace(t, "foreign")
	n.grant(t, n.home, readConfigMaps)
	n.grant(t, second, readConfigMaps)
	// Nothing of this type changes: its watches have only the draining replica's last bookmark to go by.
	quiet := c.customType(t)
	n.grant(t, n.home, rule("list,watch", quiet.Group, quiet.Resource))
	c.widget(t, quiet, n.home, "first")
	c.configMap(t, n.home, "first")
	warm := proxyOptions{config: fmt.Sprintf("resources: {configmaps: {cache: warm}, %s: {cache: warm}}", quiet.GroupResource())}
	replicas := []*proxy{c.startProxy(t, warm), c.startProxy(t, warm)}
	b := c.startBalancer(t, replicas...)

	type follower struct {
		*informer
		converge func()
	}
	var followers []follower
	for _, f := range flavours {
		resource := configMaps
		if f.client == "dynamic" {
			resource = quiet
		}
		i := newInformer(clientConfig(b.url, c.ProxyCA, n.token), f, resource)
		i.run(t, func(seen metav1.Object) {
			if seen.GetNamespace() == foreign {
				t.Errorf("the %s informer received %s", f, keyOf(seen))
			}
		})
		followers = append(followers, follower{i, func() { c.converges(t, f.String(), i.held, resource, n.home, second) }})
	}
	watchesOpen := func() {
		eventually(t, "every informer to be watching", func() error {
			return equal(replicas[0].gauge(t, "watches")+replicas[1].gauge(t, "watches"), len(followers))
		})
	}
	// A first list may come from the replica that started earlier, at a revision that the other cannot resume from.
	watchesOpen()
	c.widget(t, quiet, n.home, "second")
	c.configMap(t, n.home, "second")
	readsBefore := make([]int64, len(followers))
	for i, f := range followers {
		f.converge()
		readsBefore[i] = f.requests.fullReads()
	}

	writing, stopWriting := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	t.Cleanup(writer.Wait)
	writer.Go(func() { c.keepWriting(writing, []string{n.home, second, foreign}) })
	for i, old := range replicas {
		replicas[i] = c.startProxy(t, warm)
		b.use(replicas...)
		old.drain(t)
		watchesOpen()
	}
	// A replica that doubts a resume ends it once the default staleness bound, 10 s, has passed.
	time.Sleep(12 * time.Second)
	stopWriting()
	writer.Wait()
	c.widget(t, quiet, n.home, "last")

	for i, f := range followers {
		f.converge()
		if relists := f.requests.fullReads() - readsBefore[i]; relists > 0 {
			t.Errorf("the %s informer listed again %d times", f.flavour, relists)
		}
	}
}
