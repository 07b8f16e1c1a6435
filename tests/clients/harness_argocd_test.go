package clients

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/tools/pager"
	watchtools "k8s.io/client-go/tools/watch"
)

// argoCache makes the calls of Argo CD's cluster cache: discovery, a paged list of every type, and a
// RetryWatcher from each list's resourceVersion. The library itself, gitops-engine, imports
// k8s.io/kubernetes, which does not resolve as an ordinary Go dependency.
type argoCache struct {
	t         *testing.T
	discovery *discovery.DiscoveryClient
	client    *dynamic.DynamicClient

	mutex   sync.Mutex
	objects map[schema.GroupVersionResource]versions
	relists int
}

const (
	argoPageSize        = 500
	argoConcurrentLists = 50
)

// argoClusterConfig reads the keys `server` and `config` of a cluster Secret as Argo CD does.
func argoClusterConfig(t *testing.T, server string, text []byte) *rest.Config {
	t.Helper()
	var settings struct {
		BearerToken        string
		ExecProviderConfig *clientcmdapi.ExecConfig
		TLSClientConfig    struct{ CAData []byte }
	}
	check(t, json.Unmarshal(text, &settings))
	config := clientConfig(server, "", settings.BearerToken)
	config.CAData, config.ExecProvider = settings.TLSClientConfig.CAData, settings.ExecProviderConfig
	if config.ExecProvider != nil {
		config.ExecProvider.InteractiveMode = clientcmdapi.NeverExecInteractiveMode
	}
	return config
}

func newArgoCache(t *testing.T, config *rest.Config) *argoCache {
	// The lists use the connection that discovery has opened. Otherwise each of them would dial its own.
	shared, err := rest.HTTPClientFor(config)
	check(t, err)
	client, err := dynamic.NewForConfigAndClient(config, shared)
	check(t, err)
	finder, err := discovery.NewDiscoveryClientForConfigAndClient(config, shared)
	check(t, err)
	return &argoCache{t: t, discovery: finder, client: client, objects: map[schema.GroupVersionResource]versions{}}
}

// sync lists and follows the types that it does not hold yet. As in Argo CD, one failed list fails it all.
func (a *argoCache) sync(ctx context.Context) {
	served, err := a.discovery.ServerPreferredResources()
	if err != nil {
		a.t.Errorf("discovery: %v", err)
		return
	}
	resources, err := discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "watch"}}, served))
	if err != nil {
		a.t.Errorf("discovery: %v", err)
		return
	}
	var lists sync.WaitGroup
	slots := make(chan struct{}, argoConcurrentLists)
	for resource := range resources {
		if a.held(resource) != nil {
			continue
		}
		slots <- struct{}{}
		lists.Go(func() {
			defer func() { <-slots }()
			version, err := a.list(ctx, resource)
			if err != nil {
				a.t.Errorf("listing %s: %v", resource, err)
				return
			}
			background(a.t, func() { a.follow(ctx, resource, version) })
		})
	}
	lists.Wait()
}

func (a *argoCache) list(ctx context.Context, resource schema.GroupVersionResource) (version string, err error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page, err := a.client.Resource(resource).List(ctx, options)
		if err == nil {
			version = page.GetResourceVersion()
		}
		return page, err
	})
	pages.PageSize = argoPageSize
	listed := versions{}
	err = pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		listed[keyOf(item.(metav1.Object))] = item.(metav1.Object).GetResourceVersion()
		return nil
	})
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.objects[resource] = listed
	return version, err
}

func (a *argoCache) follow(ctx context.Context, resource schema.GroupVersionResource, version string) {
	for {
		err := a.watch(ctx, resource, version)
		if apierrors.IsResourceExpired(err) {
			a.mutex.Lock()
			a.relists++
			a.mutex.Unlock()
			version, err = a.list(ctx, resource)
		}
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			a.t.Errorf("following %s: %v", resource, err)
			return
		}
	}
}

func (a *argoCache) watch(ctx context.Context, resource schema.GroupVersionResource, version string) error {
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, version, &cache.ListWatch{WatchFuncWithContext: a.client.Resource(resource).Watch})
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		if event.Type == watch.Error {
			return apierrors.FromObject(event.Object)
		}
		changed := event.Object.(metav1.Object)
		a.mutex.Lock()
		if event.Type == watch.Deleted {
			delete(a.objects[resource], keyOf(changed))
		} else {
			a.objects[resource][keyOf(changed)] = changed.GetResourceVersion()
		}
		a.mutex.Unlock()
	}
	return errors.New("the RetryWatcher stopped")
}

// held is nil for a type that the cache does not follow.
func (a *argoCache) held(resource schema.GroupVersionResource) versions {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	return maps.Clone(a.objects[resource])
}

func (a *argoCache) snapshot() (objects map[schema.GroupVersionResource]versions, relists int) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	objects = map[schema.GroupVersionResource]versions{}
	for resource, held := range a.objects {
		objects[resource] = maps.Clone(held)
	}
	return objects, a.relists
}
