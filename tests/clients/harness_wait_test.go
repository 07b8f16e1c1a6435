package clients

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

// patience bounds every wait. It outlasts a reflector's longest backoff, on a loaded machine.
const patience = 150 * time.Second

// eventually waits until condition returns nil, and fails with its last error if it never does.
func eventually(t *testing.T, what string, condition func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := condition()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
		time.Sleep(pause)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](got, want T) error {
	if got != want {
		return fmt.Errorf("got %v, want %v", got, want)
	}
	return nil
}

// versions maps namespace/name to a resourceVersion: what a client holds, or what it should.
type versions map[string]string

func (got versions) match(want versions) error {
	var differences []string
	keys := slices.Concat(slices.Collect(maps.Keys(got)), slices.Collect(maps.Keys(want)))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		if got[key] != want[key] {
			differences = append(differences, fmt.Sprintf("%s is at %q, want %q", key, got[key], want[key]))
		}
	}
	if len(differences) > 0 {
		return fmt.Errorf("%d objects differ: %s", len(differences), strings.Join(differences[:min(len(differences), 10)], "; "))
	}
	return nil
}

func durationFromEnv(t *testing.T, variable string, fallback time.Duration) time.Duration {
	t.Helper()
	text := os.Getenv(variable)
	if text == "" {
		return fallback
	}
	duration, err := time.ParseDuration(text)
	if err != nil || duration <= 0 {
		t.Fatalf("%s=%q is not a positive duration such as 90s or 20m", variable, text)
	}
	return duration
}
