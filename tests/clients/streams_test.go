package clients

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

var (
	readPods = rule("get", "", "pods")
	stream   = rule("create,get", "", "pods/exec,pods/attach,pods/portforward,pods/log")
)

// podUser is a tenant who may open every kind of stream to its Pod, "app".
type podUser struct {
	*tenant
	kubelet *kubelet
	proxy   *proxy
	revoke  func()
}

func newPodUser(t *testing.T) *podUser {
	t.Helper()
	c := sharedCluster(t)
	n, k := c.tenant(t, "streams"), c.startKubelet(t)
	c.pod(t, n.home, "app", k.node)
	n.grant(t, n.home, readPods)
	revoke := n.grant(t, n.home, stream)
	return &podUser{n, k, c.startProxy(t, proxyOptions{}), revoke}
}

// over gives a terminal whose kubectl opens streams as WebSockets, or with SPDY.
func (u *podUser) over(t *testing.T, webSocket bool, prefix string) *terminal {
	t.Helper()
	on := strconv.FormatBool(webSocket)
	return u.terminal(t, u.proxy.url()+prefix, "KUBECTL_REMOTE_COMMAND_WEBSOCKETS="+on, "KUBECTL_PORT_FORWARD_WEBSOCKETS="+on)
}

// interactive starts kubectl with a stdin that stays open.
func (m *terminal) interactive(t *testing.T, arguments ...string) (*process, io.WriteCloser) {
	t.Helper()
	command := m.command("kubectl", arguments...)
	stdin, err := command.StdinPipe()
	check(t, err)
	return startProcess(t, command), stdin
}

func expectEcho(t *testing.T, session *process, stdin io.Writer, line string) {
	t.Helper()
	_, err := fmt.Fprintln(stdin, line)
	check(t, err)
	session.prints(t, line)
}

// forward runs `kubectl port-forward` and connects to it.
func (m *terminal) forward(t *testing.T, port int) (*process, net.Conn) {
	t.Helper()
	forwarder := m.kubectl(t, "port-forward", "--address", "127.0.0.1", "pod/app", fmt.Sprint(":", port))
	connection, err := net.Dial("tcp", forwarder.prints(t, `Forwarding from (\S+) ->`)[1])
	check(t, err)
	t.Cleanup(func() { connection.Close() })
	check(t, connection.SetDeadline(time.Now().Add(patience)))
	return forwarder, connection
}

// expectDownload reads more slowly than the kubelet writes, so that every buffer on the way fills.
func expectDownload(t *testing.T, from io.Reader) {
	t.Helper()
	got, want := sha256.New(), sha256.New()
	_, err := io.Copy(want, download())
	check(t, err)
	var received int64
	for pace := time.Tick(20 * time.Millisecond); err == nil; <-pace {
		var count int64
		count, err = io.CopyN(got, from, 128<<10)
		received += count
	}
	if err != io.EOF || !bytes.Equal(got.Sum(nil), want.Sum(nil)) {
		t.Errorf("the download differs: it ended with %q after %d of %d bytes", err, received, downloadSize)
	}
}

func TestStreamsOverWebSocket(t *testing.T)      { testStreams(t, true, "") }
func TestStreamsOverSPDY(t *testing.T)           { testStreams(t, false, "") }
func TestStreamsUnderATenantPrefix(t *testing.T) { testStreams(t, true, "/t/team") }

func testStreams(t *testing.T, webSocket bool, prefix string) {
	t.Parallel()
	u := newPodUser(t)
	m := u.over(t, webSocket, prefix)

	for name, arguments := range map[string][]string{"exec": {"exec", "-i", "app", "--", "cat"}, "attach": {"attach", "-i", "app"}} {
		t.Run(name, func(t *testing.T) {
			session, stdin := m.interactive(t, arguments...)
			expectEcho(t, session, stdin, "first line")
			expectEcho(t, session, stdin, "second line")
			check(t, stdin.Close())
			session.succeeds(t)
		})
	}

	t.Run("exec passes on stderr and the exit code", func(t *testing.T) {
		expectText(t, m.kubectl(t, "exec", "app", "--", "exit", "7").fails(t, 7), "exiting")
	})

	t.Run("exec to a slow reader", func(t *testing.T) {
		from, to, err := os.Pipe()
		check(t, err)
		defer from.Close()
		command := m.command("kubectl", "exec", "app", "--", "download")
		command.Stdout = to
		session := startProcess(t, command)
		check(t, to.Close())
		check(t, from.SetDeadline(time.Now().Add(patience)))
		expectDownload(t, from)
		session.succeeds(t)
	})

	t.Run("cp there and back", func(t *testing.T) {
		content, err := io.ReadAll(io.LimitReader(download(), 2<<20))
		check(t, err)
		writeFile(t, m.home, "original", string(content))
		m.kubectl(t, "cp", "original", "app:/data/file").succeeds(t)
		m.kubectl(t, "cp", "app:/data/file", "copy").succeeds(t)
		copied, err := os.ReadFile(filepath.Join(m.home, "copy"))
		check(t, err)
		check(t, equal(sha256.Sum256(copied), sha256.Sum256(content)))
	})

	t.Run("port-forward", func(t *testing.T) {
		_, connection := m.forward(t, echoPort)
		_, err := io.WriteString(connection, "ping\n")
		check(t, err)
		reply, err := bufio.NewReader(connection).ReadString('\n')
		check(t, err)
		check(t, equal(reply, "ping\n"))
	})

	t.Run("port-forward to a slow reader", func(t *testing.T) {
		_, connection := m.forward(t, downloadPort)
		expectDownload(t, connection)
	})

	t.Run("logs", func(t *testing.T) {
		check(t, equal(m.kubectl(t, "logs", "app").succeeds(t), "started\n"))
		following := m.kubectl(t, "logs", "-f", "app")
		following.prints(t, "started")
		u.kubelet.logLines <- "later"
		following.prints(t, "later")
	})

	// Every client has left, some of them abruptly.
	u.kubelet.awaitSessions(t, 0)
	u.proxy.awaitGauge(t, "forwarded_streams", 0)

	// kubectl falls back to SPDY in silence. A WebSocket opens with GET, and SPDY with POST.
	verb := map[bool]string{true: "get", false: "create"}[webSocket]
	upgrades := u.cluster.audited(t, func(entry auditEvent) bool {
		return entry.ObjectRef.Namespace == u.home && strings.Contains(" exec attach portforward ", " "+entry.ObjectRef.Subresource+" ")
	})
	if len(upgrades) == 0 {
		t.Error("the audit log has no upgrade")
	}
	for _, entry := range upgrades {
		check(t, equal(entry.Verb+" as "+entry.ImpersonatedUser.Username, verb+" as "+u.user))
	}
}

func TestStreamsEndWhenTheirGrantIsRevoked(t *testing.T) {
	t.Parallel()
	u := newPodUser(t)
	var sessions, logs []*process
	for _, webSocket := range []bool{true, false} {
		m := u.over(t, webSocket, "")
		session, stdin := m.interactive(t, "exec", "-i", "app", "--", "cat")
		expectEcho(t, session, stdin, "allowed")
		forwarder, _ := m.forward(t, echoPort)
		following := m.kubectl(t, "logs", "-f", "app")
		following.prints(t, "started")
		sessions = append(sessions, session, forwarder, following)
		logs = append(logs, following)
	}
	bystander := u.cluster.tenant(t, "bystander")
	bystander.grant(t, u.home, stream, readPods)
	kept, stdin := bystander.terminal(t, u.proxy.url()).interactive(t, "exec", "-i", "-n", u.home, "app", "--", "cat")
	expectEcho(t, kept, stdin, "before")

	u.revoke()
	revoked := time.Now()
	for _, session := range sessions {
		_ = session.wait(t) // How kubectl words a cut stream is not the proxy's concern.
	}
	// The promise is 1 s. The slack is for a loaded machine, and stays below the interval of token reviews.
	if took := time.Since(revoked); took > 10*time.Second {
		t.Errorf("the streams outlived their grant by %s", took)
	}
	for _, following := range logs {
		following.fails(t, 1)
	}
	u.kubelet.awaitSessions(t, 1)
	expectEcho(t, kept, stdin, "after")
}

// A log that ends cleanly says that its container has stopped.
func TestFollowedLogFailsWhenItsReplicaDrains(t *testing.T) {
	t.Parallel()
	u := newPodUser(t)
	var logs []*process
	for _, noHTTP2 := range []string{"", "true"} {
		following := u.terminal(t, u.proxy.url(), "DISABLE_HTTP2="+noHTTP2).kubectl(t, "logs", "-f", "app")
		following.prints(t, "started")
		logs = append(logs, following)
	}
	u.proxy.drain(t)
	for _, following := range logs {
		following.fails(t, 1)
	}
}

func TestSilentStreamsStayOpen(t *testing.T) {
	t.Parallel()
	u := newPodUser(t)
	m := u.over(t, true, "")
	following := m.kubectl(t, "logs", "-f", "app")
	following.prints(t, "started")
	session, stdin := m.interactive(t, "exec", "-i", "app", "--", "cat")
	expectEcho(t, session, stdin, "before the silence")

	// The longest timeout on the way is the minute that an ordinary request may take.
	select {
	case <-following.exited:
	case <-session.exited:
	case <-time.After(65 * time.Second):
	}
	u.kubelet.logLines <- "after the silence"
	following.prints(t, "after the silence")
	expectEcho(t, session, stdin, "after the silence")
}
