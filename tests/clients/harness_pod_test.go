package clients

import (
	"path/filepath"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// podFiles makes a folder that stands for the root of a pod which runs as this account.
func (c *cluster) podFiles(t *testing.T, namespace, account string) (root string) {
	t.Helper()
	issued, err := c.admin.CoreV1().ServiceAccounts(namespace).CreateToken(t.Context(), account, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	check(t, err)
	root = t.TempDir()
	writeFile(t, root, "/var/run/secrets/kubernetes.io/serviceaccount/token", issued.Status.Token)
	return root
}

// configOfDeployment mounts a Deployment's ConfigMaps as a kubelet would, and loads the file that its KUBECONFIG names.
func (c *cluster) configOfDeployment(t *testing.T, namespace, name string) *rest.Config {
	t.Helper()
	deployment, err := c.admin.AppsV1().Deployments(namespace).Get(t.Context(), name, metav1.GetOptions{})
	check(t, err)
	pod := deployment.Spec.Template.Spec
	check(t, equal(len(pod.Containers), 1))
	root, mounts, env := c.podFiles(t, namespace, pod.ServiceAccountName), map[string]string{}, map[string]string{}
	for _, mount := range pod.Containers[0].VolumeMounts {
		mounts[mount.Name] = mount.MountPath
	}
	for _, variable := range pod.Containers[0].Env {
		env[variable.Name] = variable.Value
	}
	for _, volume := range pod.Volumes {
		files, err := c.admin.CoreV1().ConfigMaps(namespace).Get(t.Context(), volume.ConfigMap.Name, metav1.GetOptions{})
		check(t, err)
		for file, text := range files.Data {
			writeFile(t, root, filepath.Join(mounts[volume.Name], file), text)
		}
	}

	kubeconfig, err := clientcmd.LoadFromFile(filepath.Join(root, env["KUBECONFIG"]))
	check(t, err)
	for _, user := range kubeconfig.AuthInfos {
		user.TokenFile = filepath.Join(root, user.TokenFile)
	}
	config, err := clientcmd.NewDefaultClientConfig(*kubeconfig, nil).ClientConfig()
	check(t, err)
	return config
}
