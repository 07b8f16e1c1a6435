// Package clients tests the proxy end to end with unmodified Go clients, kubectl and helm.
//
// The files named harness_* start the servers and make tenants; each of the others holds tests.
// Every test has a proxy of its own. All but the chaos and soak tests share one control plane.
package clients

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

var tenantmuxBin, testbedBin string

func TestMain(m *testing.M) {
	tenantmuxBin, testbedBin = requiredProgram("TENANTMUX_BIN"), requiredProgram("TESTBED_BIN")
	// These tests mostly wait, so more of them than there are cores can run at once.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	flag.Parse()
	// The clients log every fault that the tests cause on purpose.
	if os.Getenv("CLIENT_LOGS") == "" {
		klog.SetLogger(logr.Discard())
	}
	ctrllog.SetLogger(klog.Background())

	code := m.Run()
	if shared.cluster != nil {
		shared.cluster.stop()
	}
	os.Exit(code)
}

func requiredProgram(variable string) string {
	path := os.Getenv(variable)
	if _, err := os.Stat(path); err != nil {
		fmt.Fprintf(os.Stderr, "%s=%q does not name a program: set it to an absolute path, or run `make test`\n", variable, path)
		os.Exit(1)
	}
	return path
}
