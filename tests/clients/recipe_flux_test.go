package clients

import (
	"fmt"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

func testFluxRecipe(t *testing.T, c *cluster) {
	followFluxRecipe(t, c, "")
}

func testFluxRecipeWithCallersTokens(t *testing.T, c *cluster) {
	followFluxRecipe(t, c, "forwarding: token\n", " --proxy-only", "")
}

func followFluxRecipe(t *testing.T, c *cluster, proxyConfig string, replacements ...string) {
	r := c.recipe(t, "recipes/flux.md", "team-", "flux-system")
	r.replacements = append(r.replacements, replacements...)
	team := r.local("team-a")
	r.install(t, "flux.yaml")
	r.startProxy(t, proxyConfig)
	r.follow(t, "Point the controller at the proxy")
	controller := c.configOfDeployment(t, r.local("flux-system"), "kustomize-controller")

	// reconcile applies a Role with its binding as kustomize-controller does under `--default-service-account=default`.
	reconcile := func(manifest, name string) error {
		var kustomization struct {
			Spec struct {
				ServiceAccountName string
				KubeConfig         *struct{ SecretRef struct{ Name string } }
			}
		}
		kustomization.Spec.ServiceAccountName = "default"
		check(t, yaml.UnmarshalStrict([]byte(manifest), &kustomization))
		config := rest.CopyConfig(controller)
		if remote := kustomization.Spec.KubeConfig; remote != nil {
			secret, err := c.admin.CoreV1().Secrets(team).Get(t.Context(), remote.SecretRef.Name, metav1.GetOptions{})
			check(t, err)
			config, err = clientcmd.RESTConfigFromKubeConfig(secret.Data["value"])
			check(t, err)
		}
		config.Impersonate.UserName = "system:serviceaccount:" + team + ":" + kustomization.Spec.ServiceAccountName
		made, err := client.New(config, client.Options{})
		check(t, err)
		return (&flux{client: made}).apply(t, false, role(t, team, name, "configmaps"), binding(t, team, name))
	}

	for i, heading := range []string{"Add a team", "Or point one Kustomization at the proxy"} {
		r.follow(t, heading)
		kustomization := r.block(t, heading, "yaml")
		eventually(t, "a set to apply after "+heading, func() error { return reconcile(kustomization, fmt.Sprint("app-", i)) })
	}
	expectError(t, reconcile("spec: {}", "unnamed"), apierrors.IsForbidden)
}
