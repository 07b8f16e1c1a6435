package clients

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"k8s.io/client-go/rest"
)

var upgradeHeaders = []string{
	"Upgrade: SPDY/3.1\r\nX-Stream-Protocol-Version: portforward.k8s.io",
	"Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGVuYW50bXV4IHRlc3RzIQ==\r\n" +
		"Sec-WebSocket-Protocol: SPDY/3.1+portforward.k8s.io",
}

// wire is one HTTP/1.1 connection to the proxy, for what kubectl cannot be made to do.
type wire struct {
	*tls.Conn
	reader *bufio.Reader
}

func (u *podUser) dial(t *testing.T) *wire {
	t.Helper()
	config, err := rest.TLSConfigFor(u.proxy.as(u.tenant))
	check(t, err)
	connection, err := tls.Dial("tcp", u.proxy.address, config)
	check(t, err)
	check(t, connection.SetDeadline(time.Now().Add(patience)))
	return &wire{connection, bufio.NewReader(connection)}
}

func (u *podUser) portForwardRequest(pod, upgrade string) string {
	return fmt.Sprintf("GET /api/v1/namespaces/%s/pods/%s/portforward HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\n"+
		"Connection: Upgrade\r\n%s\r\n\r\n", u.home, pod, u.proxy.address, u.token, upgrade)
}

// exchange sends text, which may be empty, and returns the status of the next reply.
func (w *wire) exchange(text string) (int, error) {
	if _, err := io.WriteString(w, text); err != nil {
		return 0, err
	}
	response, err := http.ReadResponse(w.reader, nil)
	if err != nil {
		return 0, err
	}
	_, err = io.Copy(io.Discard, response.Body)
	return response.StatusCode, err
}

// A tunnel after a refusal would hand the client the proxy's own connection to the API server.
func TestRefusedUpgradeLeavesNoTunnel(t *testing.T) {
	t.Parallel()
	u := newPodUser(t)
	refusals := func(pod string, want int) {
		t.Helper()
		request := fmt.Sprintf("GET /api/v1/namespaces/%s/pods/app HTTP/1.1\r\nHost: %s\r\n", u.home, u.proxy.address)
		withoutToken, withToken := request+"\r\n", request+"Authorization: Bearer "+u.token+"\r\n\r\n"
		for _, upgrade := range upgradeHeaders {
			// The next request comes after the refusal, or has been sent along with the upgrade.
			for _, next := range [][2]string{{"", withoutToken}, {withoutToken, ""}} {
				w := u.dial(t)
				status, err := w.exchange(u.portForwardRequest(pod, upgrade) + next[0])
				check(t, err)
				check(t, equal(status, want))
				// Closing the connection is as good an answer as 401.
				if status, err = w.exchange(next[1]); err == nil {
					check(t, equal(status, http.StatusUnauthorized))
					if status, err = w.exchange(withToken); err == nil {
						check(t, equal(status, http.StatusOK))
					}
				}
				w.Close()
			}
		}
	}
	refusals("missing", http.StatusNotFound)
	u.revoke()
	refusals("app", http.StatusForbidden)

	// Through a tunnel, the API server would have logged these reads under the tenant's own token.
	for _, entry := range u.cluster.audited(t, func(entry auditEvent) bool { return entry.ObjectRef.Namespace == u.home && entry.Verb == "get" }) {
		check(t, equal(entry.User.Username+" as "+entry.ImpersonatedUser.Username, proxyAccount+" as "+u.user))
	}
}

func TestAbortedPortForwardsLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	u := newPodUser(t)
	abort := func(count int) {
		for i := range count {
			w := u.dial(t)
			request := u.portForwardRequest("app", upgradeHeaders[i%2])
			// One in five does not even wait for the answer.
			if i%5 == 0 {
				_, err := io.WriteString(w, request)
				check(t, err)
			} else {
				status, err := w.exchange(request)
				check(t, err)
				check(t, equal(status, http.StatusSwitchingProtocols))
			}
			socket := w.NetConn().(*net.TCPConn)
			check(t, socket.SetLinger(0))
			check(t, socket.Close())
		}
		u.proxy.awaitGauge(t, "forwarded_streams", 0)
		u.kubelet.awaitSessions(t, 0)
	}
	abort(50) // Pools, caches and the allocator reach their working size.
	descriptors, heap := u.proxy.descriptors(t), u.proxy.heapMiB(t)

	abort(500)
	u.proxy.awaitDescriptors(t, descriptors)
	// The TLS and copy buffers of 500 leaked tunnels would take several times this.
	const slackMiB = 8
	eventually(t, "memory to return to its level", func() error {
		if now := u.proxy.heapMiB(t); now > heap+slackMiB {
			return fmt.Errorf("it went from %.1f to %.1f MiB", heap, now)
		}
		return nil
	})
	t.Logf("descriptors %d to %d, memory %.1f to %.1f MiB", descriptors, u.proxy.descriptors(t), heap, u.proxy.heapMiB(t))
}
