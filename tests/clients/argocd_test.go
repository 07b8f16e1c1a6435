package clients

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"
)

const argoTenants = 25

// This test is not parallel: it reads the audit log, where all proxies appear as one account.
func TestArgoCDTenantsShareOneWatchPerType(t *testing.T) {
	c := sharedCluster(t)
	tenants := make([]*tenant, argoTenants)
	for i := range tenants {
		n := c.tenant(t, "argo")
		n.grant(t, n.home, everything)
		n.grantClusterWide(t, rule("list,watch", crds.Group, crds.Resource), rule("list,watch", "apiregistration.k8s.io", "apiservices"))
		c.configMap(t, n.home, "existing")
		tenants[i] = n
	}
	for i := range argoPageSize + 20 {
		c.configMap(t, tenants[0].home, fmt.Sprint("beyond-one-page-", i))
	}
	auditStart := len(c.audited(t, func(auditEvent) bool { return true }))
	p := c.startProxy(t, proxyOptions{config: "defaults: {unreadable: empty}"})

	caches := make([]*argoCache, argoTenants)
	for i, n := range tenants {
		caches[i] = newArgoCache(t, storedTokenConfig(t, n, p.url()))
	}
	syncAll := func() {
		var syncs sync.WaitGroup
		for _, a := range caches {
			syncs.Go(func() { a.sync(t.Context()) })
		}
		syncs.Wait()
		if t.Failed() {
			t.FailNow()
		}
	}
	syncAll()

	// Each tenant applies an object, and its cache follows.
	for i, n := range tenants {
		applied := object(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: applied}}")
		_, err := caches[i].client.Resource(configMaps).Namespace(n.home).Apply(t.Context(), "applied", applied, metav1.ApplyOptions{FieldManager: "argocd"})
		check(t, err)
	}
	for i, n := range tenants {
		c.converges(t, n.home, func() versions { return caches[i].held(configMaps) }, configMaps, n.home)
	}

	// Argo CD runs discovery again when it sees a CRD arrive.
	widgets := c.customType(t)
	for i, n := range tenants {
		c.converges(t, n.home, func() versions { return caches[i].held(crds) }, crds, metav1.NamespaceAll)
	}
	syncAll()
	for i, n := range tenants {
		c.widget(t, widgets, n.home, "new")
		c.converges(t, n.home, func() versions { return caches[i].held(widgets) }, widgets, n.home)
	}

	types := 0
	for i, n := range tenants {
		objects, relists := caches[i].snapshot()
		types = len(objects)
		if relists > 0 {
			t.Errorf("%s had to list again %d times", n.home, relists)
		}
		for resource, held := range objects {
			for key := range held {
				own := strings.HasPrefix(key, n.home+"/") || (resource.Resource == "namespaces" && key == "/"+n.home)
				if !own && resource != crds && resource.Resource != "apiservices" {
					t.Errorf("%s holds %s %s", n.home, resource.Resource, key)
				}
			}
		}
	}
	eventually(t, "every tenant's watch of every type to be open", func() error {
		return equal(p.gauge(t, "watches"), argoTenants*types)
	})
	upstream := p.gauge(t, "upstream_watches")
	if upstream > types || p.gauge(t, "forwarded_streams") > 0 {
		t.Errorf("%d types took %d upstream watches and %d forwarded ones", types, upstream, p.gauge(t, "forwarded_streams"))
	}
	t.Logf("%d tenants hold %d watches of %d types on %d upstream watches", argoTenants, argoTenants*types, types, upstream)

	entries := c.audited(t, func(auditEvent) bool { return true })[auditStart:]
	expectOneOpenWatchPerType(t, entries)
	for _, n := range tenants {
		expectAuditedWrite(t, c, n.user, n.home, "applied")
	}
}

// storedTokenConfig reads the cluster Secret of `tenantmux kubeconfig --format argocd`.
func storedTokenConfig(t *testing.T, n *tenant, server string) *rest.Config {
	t.Helper()
	var secret corev1.Secret
	check(t, yaml.UnmarshalStrict([]byte(n.credentials(t, server, "--format", "argocd")), &secret))
	check(t, equal(secret.Labels["argocd.argoproj.io/secret-type"], "cluster"))
	check(t, equal(secret.StringData["server"], server+"/t/"+secret.Name))
	return argoClusterConfig(t, secret.StringData["server"], []byte(secret.StringData["config"]))
}

// expectOneOpenWatchPerType takes the API server's word for it, not the proxy's.
func expectOneOpenWatchPerType(t *testing.T, entries []auditEvent) {
	t.Helper()
	open := map[string]auditEvent{}
	for _, entry := range entries {
		if entry.Verb != "watch" || !strings.HasPrefix(entry.User.Username, "system:serviceaccount:") {
			continue
		}
		if entry.User.Username != proxyAccount || entry.ImpersonatedUser.Username != "" {
			t.Errorf("the audit log has a watch for a tenant: %+v", entry)
		}
		if entry.Stage == "ResponseComplete" {
			delete(open, entry.AuditID)
		} else {
			open[entry.AuditID] = entry
		}
	}
	if len(open) == 0 {
		t.Error("the audit log shows none of the proxy's own watches")
	}
	perType := map[string]int{}
	for _, entry := range open {
		path, _, _ := strings.Cut(entry.RequestURI, "?")
		if perType[path]++; perType[path] == 2 {
			t.Errorf("the API server has several open watches of %s", path)
		}
	}
}

func expectAuditedWrite(t *testing.T, c *cluster, user, namespace, name string) {
	t.Helper()
	eventually(t, "the write's audit entry", func() error {
		writes := c.audited(t, func(entry auditEvent) bool {
			return entry.Stage == "ResponseComplete" && entry.Verb == "patch" && entry.ObjectRef.Namespace == namespace && entry.ObjectRef.Name == name
		})
		if len(writes) != 1 {
			return fmt.Errorf("the audit log has it %d times", len(writes))
		}
		return equal(writes[0].User.Username+" as "+writes[0].ImpersonatedUser.Username, proxyAccount+" as "+user)
	})
}
