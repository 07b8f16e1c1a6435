package clients

import (
	"crypto/tls"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/rest"
)

// serveTLS serves HTTP/2 on loopback, under the certificate that clients expect of the proxy.
func (c *cluster) serveTLS(t *testing.T, handler http.Handler) (url string) {
	t.Helper()
	certificate, err := tls.LoadX509KeyPair(c.ProxyCert, c.ProxyKey)
	check(t, err)
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2", "http/1.1"}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

// passTo relays each request, unbuffered, to the address that pick returns.
func (c *cluster) passTo(t *testing.T, pick func() string) http.Handler {
	t.Helper()
	transport, err := rest.TransportFor(clientConfig("", c.CAFile, ""))
	check(t, err)
	return &httputil.ReverseProxy{
		Rewrite: func(request *httputil.ProxyRequest) {
			request.Out.URL.Scheme, request.Out.URL.Host = "https", pick()
		},
		Transport:     transport,
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
	}
}

// balancer picks a replica for each request, so a list and the watch after it often part ways.
type balancer struct {
	url      string
	mutex    sync.Mutex
	replicas []*proxy
}

func (c *cluster) startBalancer(t *testing.T, replicas ...*proxy) *balancer {
	t.Helper()
	b := &balancer{replicas: replicas}
	b.url = c.serveTLS(t, c.passTo(t, func() string {
		b.mutex.Lock()
		defer b.mutex.Unlock()
		return b.replicas[rand.IntN(len(b.replicas))].address
	}))
	return b
}

func (b *balancer) use(replicas ...*proxy) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.replicas = append([]*proxy(nil), replicas...)
}

// link carries TCP, and can stall or cut it.
type link struct {
	url     string
	flowing sync.RWMutex // Held for writing during a stall.
	sockets sync.Map
}

// startLink leads to the API server.
func (c *cluster) startLink(t *testing.T) *link {
	t.Helper()
	return startLinkTo(t, func() string { return strings.TrimPrefix(c.Server, "https://") })
}

// startLinkTo leads each new connection to the address that pick returns.
func startLinkTo(t *testing.T, pick func() string) *link {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	l := &link{url: "https://" + listener.Addr().String()}
	t.Cleanup(func() {
		listener.Close()
		l.cut()
	})
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", pick())
			if err != nil {
				near.Close()
				continue
			}
			go l.carry(near, far)
			go l.carry(far, near)
		}
	}()
	return l
}

func (l *link) carry(from, to net.Conn) {
	l.sockets.Store(from, nil)
	defer l.sockets.Delete(from)
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for {
		count, err := from.Read(buffer)
		l.flowing.RLock()
		l.flowing.RUnlock()
		if _, writeErr := to.Write(buffer[:count]); err != nil || writeErr != nil {
			return
		}
	}
}

func (l *link) stall() (resume func()) {
	l.flowing.Lock()
	return l.flowing.Unlock
}

func (l *link) cut() {
	for socket := range l.sockets.Range {
		socket.(net.Conn).Close()
	}
}
