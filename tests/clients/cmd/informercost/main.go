// Command informercost measures what one cluster-wide Pod informer costs its own process.
//
// It keeps client-go's defaults, so it asks for a streaming list in protobuf.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	informers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

type cost struct {
	Objects     int     `json:"objects"`
	SyncSeconds float64 `json:"syncSeconds"`
	CPUSeconds  float64 `json:"cpuSeconds"`
}

func main() {
	kubeconfig := flag.String("kubeconfig", "", "kubeconfig of an account that may list and watch Pods (required)")
	timeout := flag.Duration("timeout", 2*time.Minute, "how long the informer may take to sync")
	flag.Parse()

	measured, err := measure(*kubeconfig, *timeout)
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(measured)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "informercost:", err)
		os.Exit(1)
	}
}

func measure(kubeconfig string, timeout time.Duration) (cost, error) {
	if kubeconfig == "" {
		return cost{}, errors.New("--kubeconfig is required")
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return cost{}, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return cost{}, fmt.Errorf("making a client: %w", err)
	}
	informer := informers.NewPodInformer(client, corev1.NamespaceAll, 0, nil)
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()

	started, cpuAtStart := time.Now(), cpuTime()
	go informer.RunWithContext(ctx)
	// WaitForCacheSync polls every 100 ms, which is too coarse for a measurement.
	select {
	case <-informer.HasSyncedChecker().Done():
	case <-ctx.Done():
		return cost{}, fmt.Errorf("the informer did not sync within %s", timeout)
	}
	elapsed, cpu := time.Since(started), cpuTime()-cpuAtStart
	return cost{len(informer.GetStore().ListKeys()), elapsed.Seconds(), cpu.Seconds()}, nil
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		panic(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
