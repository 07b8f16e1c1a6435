package clients

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// flavour is one way for client-go to fill a cache.
type flavour struct {
	client    string // typed, dynamic or metadata
	streaming bool
}

var flavours = []flavour{
	{"typed", true}, {"typed", false}, {"dynamic", true}, {"dynamic", false}, {"metadata", true}, {"metadata", false},
}

func (f flavour) String() string {
	if f.streaming {
		return f.client + " streaming"
	}
	return f.client + " listing"
}

// streamingSwitch turns streaming lists off for one client; the feature gate would for the whole process.
type streamingSwitch struct{ on bool }

func (s streamingSwitch) IsWatchListSemanticsUnSupported() bool { return !s.on }

// informer is a cluster-wide informer of client-go, with a record of the requests that it made.
type informer struct {
	cache.SharedIndexInformer
	flavour
	requests *requestCounts
}

// newInformer takes any type, except that a typed informer is always one of ConfigMaps.
func newInformer(config *rest.Config, f flavour, resource schema.GroupVersionResource) *informer {
	config, requests := countRequests(config)
	made := &informer{flavour: f, requests: requests}
	streaming := streamingSwitch{f.streaming}
	switch f.client {
	case "typed":
		client := struct {
			kubernetes.Interface
			streamingSwitch
		}{kubernetes.NewForConfigOrDie(config), streaming}
		made.SharedIndexInformer = coreinformers.NewConfigMapInformer(client, metav1.NamespaceAll, 0, nil)
	case "dynamic":
		client := struct {
			dynamic.Interface
			streamingSwitch
		}{dynamic.NewForConfigOrDie(config), streaming}
		made.SharedIndexInformer = dynamicinformer.NewFilteredDynamicInformer(client, resource, metav1.NamespaceAll, 0, nil, nil).Informer()
	case "metadata":
		client := struct {
			metadata.Interface
			streamingSwitch
		}{metadata.NewForConfigOrDie(config), streaming}
		made.SharedIndexInformer = metadatainformer.NewFilteredMetadataInformer(client, resource, metav1.NamespaceAll, 0, nil, nil).Informer()
	}
	return made
}

// run keeps the informer going until the test ends, and shows it every object that arrives.
func (i *informer) run(t *testing.T, see func(metav1.Object)) {
	t.Helper()
	_, err := i.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(added any) { see(added.(metav1.Object)) },
		UpdateFunc: func(_, updated any) { see(updated.(metav1.Object)) },
		DeleteFunc: func(deleted any) {
			// A tombstone is the informer's own memory of an object, not something that it was sent.
			if sent, ok := deleted.(metav1.Object); ok {
				see(sent)
			}
		},
	})
	check(t, err)
	background(t, func() { i.RunWithContext(t.Context()) })
}

func (i *informer) held() versions {
	return versionsOf(i.GetStore())
}

func versionsOf(store cache.Store) versions {
	held := versions{}
	for _, item := range store.List() {
		held[keyOf(item.(metav1.Object))] = item.(metav1.Object).GetResourceVersion()
	}
	return held
}

func keyOf(object metav1.Object) string {
	return object.GetNamespace() + "/" + object.GetName()
}

// background runs work, which must return once the test's context is done, and has the test wait for it.
func background(t *testing.T, work func()) {
	var running sync.WaitGroup
	running.Go(work)
	t.Cleanup(running.Wait)
}

// requestCounts tells apart the three requests of the list/watch protocol.
type requestCounts struct {
	lists, streamingLists, resumes atomic.Int64
	// The successful answers in each encoding.
	json, protobuf atomic.Int64
}

func (r *requestCounts) fullReads() int64 {
	return r.lists.Load() + r.streamingLists.Load()
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

func countRequests(config *rest.Config) (*rest.Config, *requestCounts) {
	config, counts := rest.CopyConfig(config), &requestCounts{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			switch query := request.URL.Query(); {
			case query.Has("sendInitialEvents"):
				counts.streamingLists.Add(1)
			case query.Has("watch"):
				counts.resumes.Add(1)
			default:
				counts.lists.Add(1)
			}
			response, err := next.RoundTrip(request)
			if err == nil && response.StatusCode == http.StatusOK {
				if strings.Contains(response.Header.Get("Content-Type"), "protobuf") {
					counts.protobuf.Add(1)
				} else {
					counts.json.Add(1)
				}
			}
			return response, err
		})
	})
	return config, counts
}
