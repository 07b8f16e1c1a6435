package clients

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

func TestInformersFollowWritesGrantsAndRevocations(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	reader, widgets := c.tenant(t, "informers"), c.customType(t)
	lent, foreign := c.namespace(t, "lent"), c.namespace(t, "foreign")
	resources := []schema.GroupVersionResource{configMaps, widgets}
	readWidgets := rule("list,watch", widgets.Group, "widgets")
	reader.grant(t, reader.home, readConfigMaps, readWidgets)
	create := func(name string, namespaces ...string) {
		for _, namespace := range namespaces {
			c.configMap(t, namespace, name)
			c.widget(t, widgets, namespace, name)
		}
	}
	create("first", reader.home, lent, foreign)
	p := c.startProxy(t, proxyOptions{})

	informers := map[*informer]schema.GroupVersionResource{}
	for _, resource := range resources {
		for _, f := range flavours {
			if f.client == "typed" && resource != configMaps {
				continue
			}
			i := newInformer(p.as(reader), f, resource)
			informers[i] = resource
			i.run(t, func(seen metav1.Object) {
				if seen.GetNamespace() == foreign || keyOf(seen) == lent+"/after-revocation" {
					t.Errorf("the %s informer of %s received %s", f, resource.Resource, keyOf(seen))
				}
			})
		}
	}
	converge := func(namespaces ...string) {
		t.Helper()
		for i, resource := range informers {
			c.converges(t, fmt.Sprintf("the %s informer", i.flavour), i.held, resource, namespaces...)
		}
	}
	converge(reader.home)

	create("second", reader.home, lent, foreign)
	create("third", reader.home)
	for _, resource := range resources {
		for _, namespace := range []string{foreign, lent, reader.home} {
			objects := c.dynamic.Resource(resource).Namespace(namespace)
			_, err := objects.Patch(t.Context(), "first", types.MergePatchType, []byte(`{"metadata":{"labels":{"edited":"yes"}}}`), metav1.PatchOptions{})
			check(t, err)
		}
		check(t, c.dynamic.Resource(resource).Namespace(reader.home).Delete(t.Context(), "second", metav1.DeleteOptions{}))
	}
	converge(reader.home)

	revoke := reader.grant(t, lent, readConfigMaps, readWidgets)
	converge(reader.home, lent)
	create("while-granted", lent, foreign)
	converge(reader.home, lent)

	revoke()
	converge(reader.home)
	create("after-revocation", lent, foreign, reader.home)
	converge(reader.home)

	// A reflector hides a failed streaming list by falling back to a plain one.
	for i, resource := range informers {
		json, protobuf := i.requests.json.Load(), i.requests.protobuf.Load()
		if binary := resource == configMaps && i.client != "dynamic"; (json == 0) != binary || (protobuf > 0) != binary {
			t.Errorf("the %s informer of %s got %d answers in JSON and %d in protobuf", i.flavour, resource.Resource, json, protobuf)
		}
		lists, streamed := i.requests.lists.Load(), i.requests.streamingLists.Load()
		if lists+streamed != 1 || (streamed == 1) != i.streaming {
			t.Errorf("the %s informer made %d lists and %d streaming lists", i.flavour, lists, streamed)
		}
	}
}

func TestInformersWithAClusterWideGrantSeeEverything(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	reader, widgets, other := c.tenant(t, "overseer"), c.customType(t), c.namespace(t, "other")
	reader.grantClusterWide(t, rule("list,watch", widgets.Group, "widgets"))
	c.widget(t, widgets, other, "before")
	p := c.startProxy(t, proxyOptions{})

	for _, f := range flavours {
		if f.client == "typed" {
			continue
		}
		i := newInformer(p.as(reader), f, widgets)
		i.run(t, func(metav1.Object) {})
		c.converges(t, f.String(), i.held, widgets, metav1.NamespaceAll)
		c.widget(t, widgets, reader.home, strings.ReplaceAll(f.String(), " ", "-"))
		c.converges(t, f.String(), i.held, widgets, metav1.NamespaceAll)
		if reads := i.requests.fullReads(); reads != 1 {
			t.Errorf("the %s informer read everything %d times", f, reads)
		}
	}
}
