package clients

import "testing"

// Each of these runs the commands of a page in docs/, taken from its Markdown.
func TestRecipes(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	c.runControllers(t)
	for name, test := range map[string]func(*testing.T, *cluster){
		"Argo CD": testArgoCDRecipe, "Flux": testFluxRecipe, "operators": testOperatorRecipe,
		"kubectl and helm": testKubectlRecipe, "onboarding": testOnboarding,
		"Flux with callers' tokens": testFluxRecipeWithCallersTokens,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c)
		})
	}
}
