package clients

import (
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const deploymentManifest = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: %v
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: example.com/web}]}
`

// person has two namespaces. Both, and a foreign one, hold a Pod.
type person struct {
	*tenant
	*terminal
	proxy           *proxy
	second, foreign string
}

func newPerson(t *testing.T, prefix string) *person {
	t.Helper()
	c := sharedCluster(t)
	n, second, foreign := c.tenant(t, "person"), c.namespace(t, "second"), c.namespace(t, "foreign")
	n.grant(t, n.home, everything)
	n.grant(t, second, everything)
	for _, namespace := range []string{n.home, second, foreign} {
		c.pod(t, namespace, "pod-of-"+namespace, "")
	}
	p := c.startProxy(t, proxyOptions{})
	return &person{n, n.terminal(t, p.url()+prefix), p, second, foreign}
}

// rollOut stands in for the controllers and kubelets that would make the Deployment available.
func (c *cluster) rollOut(t *testing.T, namespace string, replicas int32) {
	t.Helper()
	deployments := c.admin.AppsV1().Deployments(namespace)
	deployment, err := deployments.Get(t.Context(), "web", metav1.GetOptions{})
	check(t, err)
	check(t, equal(*deployment.Spec.Replicas, replicas))
	deployment.Status = appsv1.DeploymentStatus{
		ObservedGeneration: deployment.Generation,
		Replicas:           replicas, UpdatedReplicas: replicas, ReadyReplicas: replicas, AvailableReplicas: replicas,
		Conditions: []appsv1.DeploymentCondition{
			{Type: appsv1.DeploymentAvailable, Status: corev1.ConditionTrue},
			{Type: appsv1.DeploymentProgressing, Status: corev1.ConditionTrue, Reason: "NewReplicaSetAvailable"},
		},
	}
	_, err = deployments.UpdateStatus(t.Context(), deployment, metav1.UpdateOptions{})
	check(t, err)
}

// finishesAfter proves that a command waits on a watch, and that the event reaches it.
func (p *person) finishesAfter(t *testing.T, start func() *process, event func()) string {
	t.Helper()
	p.proxy.awaitGauge(t, "watches", 0)
	waiting := start()
	eventually(t, "the command's watch", func() error {
		if !waiting.running() {
			t.Fatalf("%s did not wait (%v):\n%s", waiting.command, waiting.err, &waiting.output)
		}
		return equal(p.proxy.gauge(t, "watches") > 0, true)
	})
	event()
	return waiting.succeeds(t)
}

func TestKubectl(t *testing.T) {
	t.Parallel()
	p := newPerson(t, "")
	c, home := p.cluster, p.tenant.home

	t.Run("get", func(t *testing.T) {
		for _, flags := range [][]string{{}, {"-o", "wide"}, {"--chunk-size", "1"}, {"--sort-by", ".metadata.name"}, {"--warnings-as-errors"}} {
			table := p.kubectl(t, append([]string{"get", "pods", "-A"}, flags...)...).succeeds(t)
			expectText(t, table, `^NAMESPACE +NAME +READY +STATUS +RESTARTS +AGE`,
				home+` +pod-of-`+home+` +0/1 +Pending +0 +\d+[sm]`, p.second+` +pod-of-`+p.second)
			expectNoText(t, table, p.foreign)
		}
		expectText(t, p.kubectl(t, "get", "pods", "-A", "-o", "wide").succeeds(t), `AGE +IP +NODE`)
		check(t, equal(p.kubectl(t, "get", "pods", "-A", "-o", "jsonpath={.items[*].metadata.namespace}").succeeds(t), home+" "+p.second))
		check(t, equal(p.kubectl(t, "get", "namespaces", "-o", "name").succeeds(t), "namespace/"+home+"\nnamespace/"+p.second+"\n"))
		expectText(t, p.kubectl(t, "get", "pods", "-n", p.foreign).fails(t, 1), `Forbidden.*`+p.user)
		expectText(t, p.kubectl(t, "get", "nodes").fails(t, 1), "Forbidden")
	})

	t.Run("get --watch", func(t *testing.T) {
		watching := p.kubectl(t, "get", "pods", "-A", "--watch")
		watching.prints(t, "pod-of-"+p.second)
		c.pod(t, p.foreign, "late", "")
		c.pod(t, p.second, "late", "")
		watching.prints(t, p.second+` +late +0/1 +Pending +0 +\d+s`)
		expectNoText(t, watching.output.String(), p.foreign)
	})

	t.Run("auth", func(t *testing.T) {
		expectText(t, p.kubectl(t, "auth", "whoami").succeeds(t), p.user)
		expectText(t, p.kubectl(t, "auth", "can-i", "list", "pods", "-A").succeeds(t), "^yes")
		expectText(t, p.kubectl(t, "auth", "can-i", "delete", "pods", "-A").fails(t, 1), "^no")
		expectText(t, p.kubectl(t, "auth", "can-i", "list", "pods", "-n", p.foreign).fails(t, 1), "^no")
	})

	t.Run("describe", func(t *testing.T) {
		pod, err := c.admin.CoreV1().Pods(home).Get(t.Context(), "pod-of-"+home, metav1.GetOptions{})
		check(t, err)
		for name, about := range map[string]corev1.ObjectReference{
			"relevant":  {Kind: "Pod", Namespace: home, Name: pod.Name, UID: pod.UID},
			"unrelated": {Kind: "Pod", Namespace: home, Name: "another"},
		} {
			event := &corev1.Event{ObjectMeta: named(name), InvolvedObject: about, Message: name + " news"}
			_, err := c.admin.CoreV1().Events(home).Create(t.Context(), event, metav1.CreateOptions{})
			check(t, err)
		}
		description := p.kubectl(t, "describe", "pod", pod.Name).succeeds(t)
		expectText(t, description, `Name: +`+pod.Name, "relevant news")
		expectNoText(t, description, "unrelated news")
	})

	t.Run("explain", func(t *testing.T) {
		expectText(t, p.kubectl(t, "explain", "deployment.spec.replicas").succeeds(t), `FIELD: +replicas <integer>`)
	})

	t.Run("apply, diff, wait and rollout status", func(t *testing.T) {
		one := writeFile(t, p.terminal.home, "one.yaml", fmt.Sprintf(deploymentManifest, 1))
		two := writeFile(t, p.terminal.home, "two.yaml", fmt.Sprintf(deploymentManifest, 2))
		expectText(t, p.kubectl(t, "apply", "-f", one).succeeds(t), "web created")
		expectText(t, p.finishesAfter(t,
			func() *process {
				return p.kubectl(t, "wait", "--for=condition=Available", "--timeout=2m", "deployment/web")
			},
			func() { c.rollOut(t, home, 1) },
		), "condition met")

		p.kubectl(t, "diff", "-f", one).succeeds(t)
		expectText(t, p.kubectl(t, "diff", "-f", two).fails(t, 1), `- +replicas: 1`, `\+ +replicas: 2`)
		expectText(t, p.kubectl(t, "apply", "--server-side", "-f", two).succeeds(t), "web serverside-applied")
		expectText(t, p.finishesAfter(t,
			func() *process { return p.kubectl(t, "rollout", "status", "deployment/web") },
			func() { c.rollOut(t, home, 2) },
		), "successfully rolled out")

		p.finishesAfter(t,
			func() *process { return p.kubectl(t, "wait", "--for=delete", "--timeout=2m", "deployment/web") },
			func() {
				check(t, c.admin.AppsV1().Deployments(home).Delete(t.Context(), "web", metav1.DeleteOptions{}))
			},
		)
	})
}

func TestHelm(t *testing.T) {
	t.Parallel()
	p := newPerson(t, "/t/person")
	c, home := p.cluster, p.tenant.home
	writeFile(t, p.terminal.home, "web/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}")
	writeFile(t, p.terminal.home, "web/values.yaml", "replicas: 1")
	writeFile(t, p.terminal.home, "web/templates/web.yaml", fmt.Sprintf(deploymentManifest, "{{ .Values.replicas }}"))
	p.helm(t, "install", "hidden", "./web", "-n", p.foreign, "--kubeconfig", c.AdminKubeconfig).succeeds(t)
	p.helm(t, "install", "other", "./web", "-n", p.second).succeeds(t)

	expectText(t, p.finishesAfter(t,
		func() *process { return p.helm(t, "install", "shop", "./web", "--wait") },
		func() { c.rollOut(t, home, 1) },
	), "STATUS: deployed", "REVISION: 1")
	expectText(t, p.finishesAfter(t,
		func() *process { return p.helm(t, "upgrade", "shop", "./web", "--set", "replicas=3", "--wait") },
		func() { c.rollOut(t, home, 3) },
	), "STATUS: deployed", "REVISION: 2")

	releases := p.helm(t, "list", "-A").succeeds(t)
	expectText(t, releases, `shop\s+`+home+`\s+2\s.*deployed`, `other\s+`+p.second+`\s+1\s.*deployed`)
	expectNoText(t, releases, "hidden")

	p.helm(t, "uninstall", "shop", "--wait").succeeds(t)
	expectNoText(t, p.helm(t, "list", "-A").succeeds(t), "shop")
	left, err := c.truth(appsv1.SchemeGroupVersion.WithResource("deployments"), home)
	check(t, err)
	check(t, left.match(nil))
}
