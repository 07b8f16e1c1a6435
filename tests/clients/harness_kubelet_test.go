package clients

import (
	"archive/tar"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

const (
	echoPort     = 7
	downloadPort = 19
	downloadSize = 20 << 20
)

// download is the same bytes each time, and does not compress.
func download() io.Reader {
	return io.LimitReader(rand.NewChaCha8([32]byte{}), downloadSize)
}

// kubelet serves a Node's streaming API on loopback. It speaks SPDY alone: the API server translates WebSockets.
// It starts no program. Its containers know `cat`, `download`, `exit N` and the `tar` of `kubectl cp`.
type kubelet struct {
	node     string
	logLines chan string
	sessions atomic.Int64 // Streams that are open now.
	files    sync.Map
}

func (c *cluster) startKubelet(t *testing.T) *kubelet {
	t.Helper()
	k := &kubelet{node: unique("node"), logLines: make(chan string, 1)}
	routes := http.NewServeMux()
	routes.HandleFunc("/exec/", k.exec)
	routes.HandleFunc("/attach/", k.exec)
	routes.HandleFunc("/portForward/", k.portForward)
	routes.HandleFunc("/containerLogs/", k.logs)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		k.sessions.Add(1)
		defer k.sessions.Add(-1)
		routes.ServeHTTP(w, r)
	}))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})

	node := &corev1.Node{ObjectMeta: named(k.node)}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(server.Listener.Addr().(*net.TCPAddr).Port)
	_, err := c.admin.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
	check(t, err)
	return k
}

// pod makes a Pod that is running on the node or, without one, pending.
func (c *cluster) pod(t *testing.T, namespace, name, node string) {
	t.Helper()
	pods := c.admin.CoreV1().Pods(namespace)
	pod, err := pods.Create(t.Context(), &corev1.Pod{ObjectMeta: named(name), Spec: corev1.PodSpec{
		NodeName:   node,
		Containers: []corev1.Container{{Name: "main", Image: "example.com/main", Stdin: true}},
	}}, metav1.CreateOptions{})
	check(t, err)
	if node != "" {
		pod.Status.Phase = corev1.PodRunning
		_, err = pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
		check(t, err)
	}
}

func (k *kubelet) awaitSessions(t *testing.T, want int64) {
	t.Helper()
	eventually(t, "the kubelet's open streams", func() error { return equal(k.sessions.Load(), want) })
}

func (k *kubelet) logs(w http.ResponseWriter, r *http.Request) {
	for line := "started"; ; {
		fmt.Fprintln(w, line)
		if r.FormValue("follow") != "true" {
			return
		}
		w.(http.Flusher).Flush()
		select {
		case line = <-k.logLines:
		case <-r.Context().Done():
			return
		}
	}
}

// upgrade calls accept with each stream that the peer opens, and returns when the peer has gone.
func upgrade(w http.ResponseWriter, r *http.Request, protocol string, accept func(httpstream.Stream)) {
	if _, err := httpstream.Handshake(r, w, []string{protocol}); err != nil {
		return
	}
	connection := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() {
			<-replied
			accept(stream)
		}()
		return nil
	})
	if connection != nil {
		<-connection.CloseChan()
		connection.Close()
	}
}

func (k *kubelet) portForward(w http.ResponseWriter, r *http.Request) {
	upgrade(w, r, "portforward.k8s.io", func(stream httpstream.Stream) {
		defer stream.Close()
		if stream.Headers().Get(corev1.StreamType) != corev1.StreamTypeData {
			return
		}
		// A failed copy means that the client left, which is for the test to judge.
		if stream.Headers().Get(corev1.PortHeader) == strconv.Itoa(downloadPort) {
			_, _ = io.Copy(stream, download())
		} else {
			_, _ = io.Copy(stream, stream)
		}
	})
}

func (k *kubelet) exec(w http.ResponseWriter, r *http.Request) {
	query, expected := r.URL.Query(), 1
	for _, parameter := range []string{corev1.ExecStdinParam, corev1.ExecStdoutParam, corev1.ExecStderrParam} {
		if query.Get(parameter) == "1" {
			expected++
		}
	}
	var mutex sync.Mutex
	streams := map[string]httpstream.Stream{}
	upgrade(w, r, remotecommand.StreamProtocolV4Name, func(stream httpstream.Stream) {
		mutex.Lock()
		defer mutex.Unlock()
		if streams[stream.Headers().Get(corev1.StreamType)] = stream; len(streams) < expected {
			return
		}
		status := metav1.Status{Status: metav1.StatusSuccess}
		code, err := k.run(query[corev1.ExecCommandParam], streams[corev1.StreamTypeStdin], streams[corev1.StreamTypeStdout], streams[corev1.StreamTypeStderr])
		if err != nil {
			status = metav1.Status{Status: metav1.StatusFailure, Message: err.Error()}
		} else if code != "0" {
			status = metav1.Status{Status: metav1.StatusFailure, Reason: remotecommand.NonZeroExitCodeReason, Details: &metav1.StatusDetails{
				Causes: []metav1.StatusCause{{Type: remotecommand.ExitCodeCauseType, Message: code}},
			}}
		}
		_ = json.NewEncoder(streams[corev1.StreamTypeError]).Encode(status) // The client may have left.
		for _, stream := range streams {
			stream.Close()
		}
	})
}

func (k *kubelet) run(command []string, stdin io.Reader, stdout, stderr io.Writer) (exitCode string, err error) {
	switch line := strings.Join(command, " "); {
	case line == "cat" || line == "": // An attach has no command.
		_, err = io.Copy(stdout, stdin)
	case line == "download":
		_, err = io.Copy(stdout, download())
	case strings.HasPrefix(line, "exit "):
		_, err = fmt.Fprintln(stderr, "exiting")
		return command[1], err
	case strings.HasPrefix(line, "test -d "):
		return "1", nil
	case strings.HasPrefix(line, "tar -xmf - -C "):
		err = k.unpack(command[len(command)-1], stdin)
	case strings.HasPrefix(line, "tar cf - "):
		err = k.pack(command[len(command)-1], stdout)
	default:
		err = fmt.Errorf("the stand-in kubelet does not know %q", line)
	}
	return "0", err
}

func (k *kubelet) unpack(directory string, from io.Reader) error {
	archive := tar.NewReader(from)
	header, err := archive.Next()
	if err != nil {
		return err
	}
	content, err := io.ReadAll(archive)
	if err != nil {
		return err
	}
	k.files.Store(path.Join(directory, header.Name), content)
	_, err = io.Copy(io.Discard, from)
	return err
}

func (k *kubelet) pack(file string, to io.Writer) error {
	content, found := k.files.Load(file)
	if !found {
		return fmt.Errorf("no file %s", file)
	}
	archive := tar.NewWriter(to)
	if err := archive.WriteHeader(&tar.Header{Name: file[1:], Mode: 0o600, Size: int64(len(content.([]byte)))}); err != nil {
		return err
	}
	if _, err := archive.Write(content.([]byte)); err != nil {
		return err
	}
	return archive.Close()
}
