package clients

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
)

const proxyAccount = "system:serviceaccount:tenantmux:tenantmux"

// cluster is a real etcd and kube-apiserver, run by `testbed serve`.
type cluster struct {
	Server, CAFile, AdminKubeconfig, AdminToken, AuditLog string
	ProxyKubeconfig, ProxyCert, ProxyKey, ProxyCA, BinDir string

	admin    *kubernetes.Clientset
	dynamic  *dynamic.DynamicClient
	metadata metadata.Interface

	testbed  *exec.Cmd
	commands io.WriteCloser
	replies  *bufio.Reader
}

var shared struct {
	once    sync.Once
	cluster *cluster
	err     error
}

func sharedCluster(t *testing.T) *cluster {
	t.Helper()
	shared.once.Do(func() { shared.cluster, shared.err = startCluster() })
	check(t, shared.err)
	return shared.cluster
}

// ownCluster is for tests that break the control plane or need it to themselves. The arguments are for `testbed serve`.
func ownCluster(t *testing.T, arguments ...string) *cluster {
	t.Helper()
	c, err := startCluster(arguments...)
	check(t, err)
	t.Cleanup(c.stop)
	return c
}

// startCluster sets no death signal: the testbed cleans up when its stdin closes, however we exit.
func startCluster(arguments ...string) (c *cluster, err error) {
	c = &cluster{testbed: exec.Command(testbedBin, append([]string{"serve"}, arguments...)...)}
	c.testbed.Stderr = os.Stderr
	if c.commands, err = c.testbed.StdinPipe(); err != nil {
		return nil, err
	}
	stdout, err := c.testbed.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := c.testbed.Start(); err != nil {
		return nil, err
	}
	c.replies = bufio.NewReader(stdout)
	description, err := c.replies.ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(description, c)
	}
	if err != nil {
		c.stop()
		return nil, fmt.Errorf("the testbed did not start a control plane: %w", err)
	}
	config := c.direct(c.AdminToken)
	c.admin = kubernetes.NewForConfigOrDie(config)
	c.dynamic = dynamic.NewForConfigOrDie(config)
	c.metadata = metadata.NewForConfigOrDie(config)
	return c, nil
}

func (c *cluster) stop() {
	c.commands.Close()
	_ = c.testbed.Wait() // It has reported any trouble on stderr.
}

// command has the testbed cause or mend a fault, and returns when it has.
func (c *cluster) command(t *testing.T, name string) {
	t.Helper()
	_, err := fmt.Fprintln(c.commands, name)
	check(t, err)
	if reply, err := c.replies.ReadString('\n'); reply != "ok\n" {
		t.Fatalf("the testbed answered %s with %q (%v)", name, reply, err)
	}
}

// direct reaches the API server without the proxy.
func (c *cluster) direct(token string) *rest.Config {
	return clientConfig(c.Server, c.CAFile, token)
}

// truth is what the API server holds of a type in these namespaces.
func (c *cluster) truth(resource schema.GroupVersionResource, namespaces ...string) (versions, error) {
	truth := versions{}
	for _, namespace := range namespaces {
		list, err := c.metadata.Resource(resource).Namespace(namespace).List(context.Background(), metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for _, item := range list.Items {
			truth[item.Namespace+"/"+item.Name] = item.ResourceVersion
		}
	}
	return truth, nil
}

// converges waits until held equals the truth about these namespaces.
func (c *cluster) converges(t *testing.T, what string, held func() versions, resource schema.GroupVersionResource, namespaces ...string) {
	t.Helper()
	eventually(t, fmt.Sprintf("%s to hold the %s of %v", what, resource.Resource, namespaces), func() error {
		truth, err := c.truth(resource, namespaces...)
		if err != nil {
			return err
		}
		return held().match(truth)
	})
}

type auditEvent struct {
	AuditID, Stage, Verb, RequestURI string
	User, ImpersonatedUser           struct{ Username string }
	ObjectRef                        struct{ APIGroup, APIVersion, Resource, Subresource, Namespace, Name string }
	ResponseStatus                   struct{ Code int }
}

// audited returns the entries of the cluster's audit log that keep accepts.
func (c *cluster) audited(t *testing.T, keep func(auditEvent) bool) []auditEvent {
	t.Helper()
	log, err := os.ReadFile(c.AuditLog)
	check(t, err)
	var events []auditEvent
	// The last line may be half written.
	for line := range bytes.Lines(log[:bytes.LastIndexByte(log, '\n')+1]) {
		var event auditEvent
		check(t, json.Unmarshal(line, &event))
		events = append(events, event)
	}
	return slices.DeleteFunc(events, func(event auditEvent) bool { return !keep(event) })
}
