package clients

import (
	"bytes"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// output collects what a process prints, and may be read while it runs.
type output struct {
	mutex  sync.Mutex
	buffer bytes.Buffer
}

func (o *output) Write(data []byte) (int, error) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return o.buffer.Write(data)
}

func (o *output) String() string {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return o.buffer.String()
}

func (o *output) tail(count int) string {
	lines := strings.Split(o.String(), "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}

// process is a child that ends with its test, or with the test binary if that is killed.
type process struct {
	command *exec.Cmd
	output  output
	exited  chan struct{}
	err     error
}

// startProcess collects the command's stderr, and its stdout too unless that is already taken.
func startProcess(t *testing.T, command *exec.Cmd) *process {
	t.Helper()
	p := &process{command: command, exited: make(chan struct{})}
	command.Stderr = &p.output
	if command.Stdout == nil {
		command.Stdout = &p.output
	}
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(t, command.Start())
	go func() {
		p.err = command.Wait()
		close(p.exited)
	}()
	t.Cleanup(p.kill)
	return p
}

func (p *process) kill() {
	_ = p.command.Process.Kill() // It may have exited already.
	<-p.exited
}

func (p *process) signal(t *testing.T, signal syscall.Signal) {
	t.Helper()
	check(t, p.command.Process.Signal(signal))
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// wait returns how the process exited.
func (p *process) wait(t *testing.T) error {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		t.Fatalf("%s did not exit:\n%s", p.command, p.output.tail(30))
	}
	return p.err
}

// succeeds waits for exit status 0 and returns the output.
func (p *process) succeeds(t *testing.T) string {
	t.Helper()
	if err := p.wait(t); err != nil {
		t.Fatalf("%s: %v\n%s", p.command, err, p.output.tail(30))
	}
	return p.output.String()
}

// fails waits for the given exit status and returns the output.
func (p *process) fails(t *testing.T, status int) string {
	t.Helper()
	if err := p.wait(t); p.command.ProcessState.ExitCode() != status {
		t.Fatalf("%s: got %v, want exit status %d\n%s", p.command, err, status, p.output.tail(30))
	}
	return p.output.String()
}

// prints waits until the output matches, and returns the match and its groups.
func (p *process) prints(t *testing.T, pattern string) (match []string) {
	t.Helper()
	expression := regexp.MustCompile(pattern)
	eventually(t, fmt.Sprintf("%s to print %q", p.command, pattern), func() error {
		running := p.running()
		if match = expression.FindStringSubmatch(p.output.String()); match != nil {
			return nil
		}
		if !running {
			t.Fatalf("%s exited (%v) without printing %q:\n%s", p.command, p.err, pattern, p.output.tail(30))
		}
		return fmt.Errorf("it printed:\n%s", p.output.tail(30))
	})
	return match
}

func expectText(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("no match for %q in:\n%s", pattern, text)
		}
	}
}

func expectNoText(t *testing.T, text, unwanted string) {
	t.Helper()
	if strings.Contains(text, unwanted) {
		t.Errorf("found %q in:\n%s", unwanted, text)
	}
}
