package clients

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// terminal runs kubectl and helm as one tenant, with a home directory of its own.
type terminal struct {
	binDir, home string
	env          []string
}

// terminal gets its kubeconfig from `tenantmux kubeconfig`, as the recipes do.
func (n *tenant) terminal(t *testing.T, server string, env ...string) *terminal {
	t.Helper()
	home := t.TempDir()
	kubeconfig := writeFile(t, home, "kubeconfig", n.credentials(t, server))
	return &terminal{n.cluster.BinDir, home, append(env, "HOME="+home, "KUBECONFIG="+kubeconfig, "PATH="+os.Getenv("PATH"))}
}

func (n *tenant) credentials(t *testing.T, server string, flags ...string) string {
	t.Helper()
	command := exec.Command(tenantmuxBin, append([]string{
		"kubeconfig", "--kubeconfig", n.cluster.AdminKubeconfig, "--server", server, "--ca", n.cluster.ProxyCA,
		"--namespace", n.home, "--service-account", tenantAccount,
	}, flags...)...)
	var printed output
	command.Stdout = &printed
	startProcess(t, command).succeeds(t)
	return printed.String()
}

func (m *terminal) command(program string, arguments ...string) *exec.Cmd {
	command := exec.Command(filepath.Join(m.binDir, program), arguments...)
	command.Dir, command.Env = m.home, m.env
	return command
}

func (m *terminal) kubectl(t *testing.T, arguments ...string) *process {
	t.Helper()
	return startProcess(t, m.command("kubectl", arguments...))
}

func (m *terminal) helm(t *testing.T, arguments ...string) *process {
	t.Helper()
	return startProcess(t, m.command("helm", arguments...))
}
