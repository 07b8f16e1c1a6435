package clients

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// proxy is a running `tenantmux serve`.
type proxy struct {
	*process
	cluster        *cluster
	address, admin string
}

type proxyOptions struct {
	config   string // The config file's text.
	upstream string // A URL in place of the API server's.
}

// startProxy returns once the proxy is ready.
func (c *cluster) startProxy(t *testing.T, options proxyOptions) *proxy {
	t.Helper()
	arguments := []string{
		"serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0", "--tls-cert", c.ProxyCert, "--tls-key", c.ProxyKey,
		"--kubeconfig", c.proxyKubeconfig(t, options.upstream), "--log-format", "json", "--drain-delay", "200ms", "--drain-period", "3s",
		"--audit-log", filepath.Join(t.TempDir(), "audit.log"),
	}
	if options.config != "" {
		arguments = append(arguments, "--config", writeFile(t, t.TempDir(), "config.yaml", options.config))
	}
	p := &proxy{process: startProcess(t, exec.Command(tenantmuxBin, arguments...)), cluster: c}
	t.Cleanup(func() {
		expectNoText(t, p.output.String(), "panicked")
		if t.Failed() {
			t.Logf("the log of proxy %s ends:\n%s", p.address, p.output.tail(30))
		}
	})
	listening := p.prints(t, `.*"listening".*\n`)[0]
	field := func(name string) string {
		return regexp.MustCompile(`"` + name + `":"([^"]+)"`).FindStringSubmatch(listening)[1]
	}
	p.address, p.admin = field("proxy"), field("admin")
	eventually(t, "the proxy to be ready", func() error {
		_, err := p.adminPage("/readyz")
		return err
	})
	return p
}

func (c *cluster) proxyKubeconfig(t *testing.T, upstream string) string {
	t.Helper()
	if upstream == "" {
		return c.ProxyKubeconfig
	}
	config, err := clientcmd.LoadFromFile(c.ProxyKubeconfig)
	check(t, err)
	check(t, clientcmd.ResolveLocalPaths(config))
	for _, entry := range config.Clusters {
		entry.Server = upstream
	}
	path := filepath.Join(t.TempDir(), "kubeconfig")
	check(t, clientcmd.WriteToFile(*config, path))
	return path
}

func writeFile(t *testing.T, directory, name, text string) string {
	t.Helper()
	path := filepath.Join(directory, name)
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (p *proxy) url() string {
	return "https://" + p.address
}

func (p *proxy) as(n *tenant) *rest.Config {
	return clientConfig(p.url(), p.cluster.ProxyCA, n.token)
}

// adminClient keeps no connection, so that reading metrics does not change the count of descriptors.
var adminClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}

func (p *proxy) adminPage(path string) (string, error) {
	response, err := adminClient.Get("http://" + p.admin + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answered %s: %s", path, response.Status, body)
	}
	return string(body), err
}

// series maps each metric, with its labels and without the tenantmux_ prefix, to its value.
func (p *proxy) series(t *testing.T) map[string]float64 {
	t.Helper()
	page, err := p.adminPage("/metrics")
	check(t, err)
	series := map[string]float64{}
	for line := range strings.Lines(page) {
		if line, ours := strings.CutPrefix(strings.TrimSpace(line), "tenantmux_"); ours {
			space := strings.LastIndexByte(line, ' ')
			series[line[:space]], err = strconv.ParseFloat(line[space+1:], 64)
			check(t, err)
		}
	}
	return series
}

func (p *proxy) gauge(t *testing.T, name string) int {
	t.Helper()
	value, found := p.series(t)[name]
	if !found {
		t.Fatalf("the proxy has no metric tenantmux_%s", name)
	}
	return int(value)
}

func (p *proxy) awaitGauge(t *testing.T, name string, want int) {
	t.Helper()
	eventually(t, "tenantmux_"+name, func() error { return equal(p.gauge(t, name), want) })
}

func (p *proxy) descriptors(t *testing.T) int {
	t.Helper()
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.command.Process.Pid))
	check(t, err)
	return len(entries)
}

// awaitDescriptors allows a few above the level, for pooled connections to the API server.
func (p *proxy) awaitDescriptors(t *testing.T, level int) {
	t.Helper()
	const pooled = 4
	eventually(t, "descriptors to return to their level", func() error {
		if open := p.descriptors(t); open > level+pooled {
			return fmt.Errorf("%d are open, and %d were", open, level)
		}
		return nil
	})
}

// heapMiB is resident anonymous memory, which leaves out the pages of the binary.
func (p *proxy) heapMiB(t *testing.T) float64 {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.command.Process.Pid))
	check(t, err)
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	var kib float64
	_, err = fmt.Sscan(rest, &kib)
	check(t, err)
	return kib / 1024
}
