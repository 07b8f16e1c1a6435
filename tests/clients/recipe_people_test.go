package clients

import "testing"

func testKubectlRecipe(t *testing.T, c *cluster) {
	r := c.recipe(t, "recipes/kubectl-helm.md", "team-")
	r.startProxy(t, "")
	r.follow(t, "kubectl and helm")
	eventually(t, "the team to see its namespaces", func() error {
		printed, _ := r.shell(r.local("kubectl --kubeconfig team-a.yaml get namespaces -o name")).CombinedOutput()
		return equal(string(printed), r.local("namespace/team-a\nnamespace/team-a-staging\n"))
	})
}

func testOnboarding(t *testing.T, c *cluster) {
	r := c.recipe(t, "tenants.md", "team-")
	r.follow(t, "1. Grant access")
	r.startProxy(t, r.block(t, "3. Narrow its view, if you like", "yaml"))
	c.configMap(t, r.local("team-a"), "ours")
	expectText(t, r.follow(t, "2. Hand over a kubeconfig"), r.local(`^NAMESPACE.*\nteam-a +ours .*\n$`))
	// A person must not take a refusal for an empty list.
	expectText(t, r.kubectl(t, "--kubeconfig", r.local("team-a.yaml"), "get", "nodes").fails(t, 1), "Forbidden")
}
