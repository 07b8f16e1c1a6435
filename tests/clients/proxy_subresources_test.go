package clients

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
)

// The API server will not proxy to a loopback address, of a Pod, a Service or a Node. So the real
// server shows only that such a request reaches it, and a scripted hop in front of it shows the rest.

func TestProxySubresourceGetsTheAPIServersOwnAnswer(t *testing.T) {
	t.Parallel()
	u := newPodUser(t)
	m := u.over(t, true, "/t/team")
	path := "/api/v1/nodes/" + u.kubelet.node + "/proxy/healthz"
	expectText(t, m.kubectl(t, "get", "--raw", path).fails(t, 1), `Forbidden.*`+u.user+`.*nodes/proxy`)
	u.grantClusterWide(t, rule("get", "", "nodes/proxy"))
	expectText(t, m.kubectl(t, "get", "--raw", path).fails(t, 1), "BadRequest.*address not allowed")
}

func TestProxySubresourcesAreRelayedByteForByte(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	n := c.tenant(t, "proxying")
	n.grant(t, n.home, rule("*", "", "pods/proxy,services/proxy"))
	base := "/api/v1/namespaces/" + n.home

	var followed atomic.Bool
	apiServer := c.passTo(t, func() string { return strings.TrimPrefix(c.Server, "https://") })
	p := c.startProxy(t, proxyOptions{upstream: c.serveTLS(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !strings.HasPrefix(r.URL.Path, base) || !strings.Contains(r.URL.Path, "/proxy"):
			apiServer.ServeHTTP(w, r)
		case strings.HasSuffix(r.URL.Path, "/moved"):
			http.Redirect(w, r, base+"/pods/app/proxy/target", http.StatusFound)
		case strings.HasSuffix(r.URL.Path, "/target"):
			followed.Store(true)
		default:
			body, _ := io.ReadAll(r.Body) // A short body shows in the echo.
			fmt.Fprintf(w, "%s %s as %s: %s", r.Method, r.RequestURI, r.Header.Get("Impersonate-User"), body)
		}
	}))})
	transport, err := rest.TransportFor(p.as(n))
	check(t, err)
	send := func(method, target, body string) (*http.Response, string) {
		request, err := http.NewRequestWithContext(t.Context(), method, p.url()+target, strings.NewReader(body))
		check(t, err)
		response, err := transport.RoundTrip(request)
		check(t, err)
		defer response.Body.Close()
		answer, err := io.ReadAll(response.Body)
		check(t, err)
		return response, string(answer)
	}

	for _, prefix := range []string{"", "/t/team"} {
		for _, test := range []struct{ method, path, body string }{
			{"GET", "/pods/app/proxy/a%2Fb/c%2fd", ""},
			{"GET", "/pods/app/proxy", ""},
			{"GET", "/pods/app/proxy/", ""},
			{"GET", "/pods/app/proxy/a//b/../c/./%20?watch=1&x=%2F;y&x=+", ""},
			{"POST", "/services/https:web:443/proxy/form", "a=b"},
			{"PROPFIND", "/services/web/proxy/t/team/", "<all/>"},
		} {
			_, answer := send(test.method, prefix+base+test.path, test.body)
			check(t, equal(answer, fmt.Sprintf("%s %s as %s: %s", test.method, base+test.path, n.user, test.body)))
		}
	}

	redirect, _ := send("GET", base+"/pods/app/proxy/moved", "")
	check(t, equal(redirect.StatusCode, http.StatusFound))
	check(t, equal(redirect.Header.Get("Location"), base+"/pods/app/proxy/target"))
	if followed.Load() {
		t.Error("the proxy followed a redirect")
	}
}
