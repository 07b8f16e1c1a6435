package clients

import (
	"errors"
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"
)

const jobManifest = `
metadata: {name: task}
spec:
  template:
    spec: {restartPolicy: Never, containers: [{name: task, image: example.com/task}]}
`

// workloads makes a namespace with a Deployment, its ReplicaSet, a Job and their Pods, as their controllers would have.
func (c *cluster) workloads(t *testing.T) string {
	t.Helper()
	namespace, ctx, create := c.namespace(t, "workloads"), t.Context(), metav1.CreateOptions{}
	ownedBy := func(owner metav1.Object, kind schema.GroupVersionKind, template corev1.PodTemplateSpec) metav1.ObjectMeta {
		references := []metav1.OwnerReference{*metav1.NewControllerRef(owner, kind)}
		return metav1.ObjectMeta{Name: owner.GetName() + "-first", Labels: template.Labels, OwnerReferences: references}
	}

	deployment := &appsv1.Deployment{}
	check(t, yaml.Unmarshal(fmt.Appendf(nil, deploymentManifest, 1), deployment))
	deployment, err := c.admin.AppsV1().Deployments(namespace).Create(ctx, deployment, create)
	check(t, err)
	web := deployment.Spec.Template
	replicaSet, err := c.admin.AppsV1().ReplicaSets(namespace).Create(ctx, &appsv1.ReplicaSet{
		ObjectMeta: ownedBy(deployment, appsv1.SchemeGroupVersion.WithKind("Deployment"), web),
		Spec:       appsv1.ReplicaSetSpec{Replicas: deployment.Spec.Replicas, Selector: deployment.Spec.Selector, Template: web},
	}, create)
	check(t, err)

	job := &batchv1.Job{}
	check(t, yaml.Unmarshal([]byte(jobManifest), job))
	job, err = c.admin.BatchV1().Jobs(namespace).Create(ctx, job, create)
	check(t, err)
	task := &corev1.Pod{ObjectMeta: ownedBy(job, batchv1.SchemeGroupVersion.WithKind("Job"), job.Spec.Template), Spec: job.Spec.Template.Spec}
	task.Finalizers = []string{batchv1.JobTrackingFinalizer}

	for _, pod := range []*corev1.Pod{{ObjectMeta: ownedBy(replicaSet, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"), web), Spec: web.Spec}, task} {
		_, err = c.admin.CoreV1().Pods(namespace).Create(ctx, pod, create)
		check(t, err)
	}
	return namespace
}

// awaitReconciled waits for statuses that only the three controllers can have written.
func (c *cluster) awaitReconciled(t *testing.T, namespace string) {
	t.Helper()
	eventually(t, "the controllers to count the Pods of "+namespace, func() error {
		deployment, deploymentErr := c.admin.AppsV1().Deployments(namespace).Get(t.Context(), "web", metav1.GetOptions{})
		job, jobErr := c.admin.BatchV1().Jobs(namespace).Get(t.Context(), "task", metav1.GetOptions{})
		if err := errors.Join(deploymentErr, jobErr); err != nil {
			return err
		}
		// The Deployment's count is the sum of those in its ReplicaSets.
		return errors.Join(equal(deployment.Status.Replicas > 0, true), equal(job.Status.Active > 0, true))
	})
}

// A controller that sees an owner without its dependents makes new ones.
func TestControllerManagerCreatesNothingWhenItGainsRunningWorkloads(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	n, namespaces := c.tenant(t, "controllers"), make([]string, 1+shareChanges)
	for i := range namespaces {
		namespaces[i] = c.workloads(t)
	}
	n.grant(t, namespaces[0], everything)
	m := n.terminal(t, c.startProxy(t, proxyOptions{}).url())
	manager := startProcess(t, m.command("kube-controller-manager", "--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0",
		"--controllers=deployment-controller,replicaset-controller,job-controller"))
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the controller manager's log ends:\n%s", manager.output.tail(30))
		}
	})
	created := func() (requests []string) {
		for _, entry := range c.audited(t, func(entry auditEvent) bool {
			return entry.ImpersonatedUser.Username == n.user && entry.Verb == "create" &&
				(entry.ObjectRef.Resource == "pods" || entry.ObjectRef.Resource == "replicasets")
		}) {
			requests = append(requests, entry.RequestURI)
		}
		return requests
	}
	c.awaitReconciled(t, namespaces[0])

	// Half come one by one, and the rest while earlier ones are still arriving.
	for i, namespace := range namespaces[1:] {
		n.grant(t, namespace, everything)
		if i < shareChanges/2 {
			c.awaitReconciled(t, namespace)
		}
	}
	for _, namespace := range namespaces {
		c.awaitReconciled(t, namespace)
	}

	// A Pod that is really missing is replaced, and that is the only creation of the whole run.
	last := namespaces[shareChanges]
	check(t, c.admin.CoreV1().Pods(last).Delete(t.Context(), "web-first-first", metav1.DeleteOptions{}))
	eventually(t, "a creation", func() error { return equal(len(created()) > 0, true) })
	check(t, equal(fmt.Sprint(created()), "[/api/v1/namespaces/"+last+"/pods]"))
}
