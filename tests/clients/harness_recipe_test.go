package clients

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const repository = "../.."

// recipe follows a page of the docs as an administrator would. The test fails if it leaves a block of the page unused.
type recipe struct {
	*terminal
	cluster *cluster
	proxy   *proxy
	// Pairs of what the page says and what stands for it here.
	replacements []string
	blocks       map[block]string
	unused       map[block]bool
}

// block stands for all the code in one language under one heading.
type block struct{ heading, language string }

var headingOrCode = regexp.MustCompile("(?m)^#+ (.+)$|^ *```(\\w*)\n((?s:.*?))^ *```$")

// recipe reads a page. Each of the names gets a prefix, since all tests share a cluster.
func (c *cluster) recipe(t *testing.T, page string, names ...string) *recipe {
	t.Helper()
	path := strings.Join([]string{c.BinDir, filepath.Dir(tenantmuxBin), os.Getenv("PATH")}, ":")
	home, prefix := t.TempDir(), unique("recipe")+"-"
	r := &recipe{
		terminal: &terminal{c.BinDir, home, []string{"HOME=" + home, "KUBECONFIG=" + c.AdminKubeconfig, "PATH=" + path}},
		cluster:  c, blocks: map[block]string{}, unused: map[block]bool{},
	}
	for _, name := range names {
		r.replacements = append(r.replacements, name, prefix+name)
	}
	writeFile(t, home, "ca.pem", readFile(t, c.ProxyCA))

	var heading string
	for _, match := range headingOrCode.FindAllStringSubmatch(readFile(t, filepath.Join(repository, "docs", page)), -1) {
		if match[1] != "" {
			heading = match[1]
		} else if key := (block{heading, match[2]}); key.language == "sh" || key.language == "yaml" {
			r.blocks[key] += match[3]
			r.unused[key] = true
		}
	}
	t.Cleanup(func() {
		if len(r.unused) > 0 && !t.Failed() {
			t.Errorf("%s has blocks that no test uses: %v", page, slices.Collect(maps.Keys(r.unused)))
		}
	})
	return r
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}

// local puts this test's names and its proxy's address into text.
func (r *recipe) local(text string) string {
	return strings.NewReplacer(r.replacements...).Replace(text)
}

func (r *recipe) block(t *testing.T, heading, language string) string {
	t.Helper()
	text, found := r.blocks[block{heading, language}]
	if !found {
		t.Fatalf("the page has no %s under %q", language, heading)
	}
	delete(r.unused, block{heading, language})
	return r.local(text)
}

func (r *recipe) startProxy(t *testing.T, config string) {
	t.Helper()
	r.proxy = r.cluster.startProxy(t, proxyOptions{config: config})
	r.replacements = append(r.replacements, "https://tenantmux.tenantmux.svc", r.proxy.url(), "https://proxy.example.com", r.proxy.url())
}

func (r *recipe) shell(script string) *exec.Cmd {
	command := exec.Command("bash", "-euo", "pipefail", "-c", script)
	command.Dir, command.Env = r.home, r.env
	return command
}

// run returns the script's standard output.
func (r *recipe) run(t *testing.T, script string) string {
	t.Helper()
	var printed output
	command := r.shell(script)
	command.Stdout = &printed
	startProcess(t, command).succeeds(t)
	return printed.String()
}

// follow runs the commands under a heading.
func (r *recipe) follow(t *testing.T, heading string) string {
	t.Helper()
	return r.run(t, r.block(t, heading, "sh"))
}

// install applies what the page takes for granted, and waits until its types are served.
func (r *recipe) install(t *testing.T, manifest string, types ...string) {
	t.Helper()
	r.run(t, "kubectl apply --server-side -f "+writeFile(t, r.home, "installed.yaml", r.local(readFile(t, filepath.Join("testdata", manifest)))))
	for _, name := range types {
		eventually(t, name+" to be served", func() error { return r.kubectl(t, "get", name).wait(t) })
	}
}

// runControllers runs those that recipes rely on: without them `admin` and `edit` have no rules, and no namespace ever goes.
func (c *cluster) runControllers(t *testing.T) {
	t.Helper()
	startProcess(t, exec.Command(filepath.Join(c.BinDir, "kube-controller-manager"),
		"--kubeconfig", c.AdminKubeconfig, "--leader-elect=false", "--secure-port=0", "--controllers=clusterrole-aggregation-controller,namespace-controller"))
	eventually(t, "the stock roles to have their rules", func() error {
		admin, err := c.admin.RbacV1().ClusterRoles().Get(t.Context(), "admin", metav1.GetOptions{})
		if err != nil {
			return err
		}
		// It has this from `view`, by way of `edit`.
		return equal(strings.Contains(admin.String(), "namespaces"), true)
	})
}

func awaitForbidden(t *testing.T, what string, request func() error) {
	t.Helper()
	eventually(t, what+" to be refused", func() error {
		return equal(apierrors.ReasonForError(request()), metav1.StatusReasonForbidden)
	})
}
