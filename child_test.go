package levee_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/levee/levee"
)

const childEnv = "LEVEE_TEST_CHILD"

const childLeaseTTL = time.Second

// runChild is a process that starts loads of the given keys, says when each
// begins, and never finishes one. It ends when its input does.
func runChild(role string) {
	args := strings.Fields(role)
	store, err := levee.OpenStore(args[0], levee.StoreConfig{Timeout: 5 * time.Second, LeaseTTL: childLeaseTTL})
	if err != nil {
		panic(err)
	}
	origin, err := levee.NewOrigin(levee.OriginConfig{Name: "db", FleetMaxLoads: 6, Store: store, MaxWait: levee.Off, Timeout: levee.Off})
	if err != nil {
		panic(err)
	}
	c, err := levee.New(config{Name: "c", TTL: time.Hour, Store: store, Origin: origin,
		Load: func(_ context.Context, key string) (string, error) {
			fmt.Println(key)
			select {}
		}})
	if err != nil {
		panic(err)
	}
	for _, key := range args[1:] {
		start(bg, c, key)
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

// startChild returns once the child is loading every key.
func startChild(t *testing.T, url string, keys ...string) (kill func()) {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), childEnv+"="+url+" "+strings.Join(keys, " "))
	_, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	kill = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	t.Cleanup(kill)
	lines := bufio.NewScanner(out)
	for range keys {
		if !lines.Scan() {
			t.Fatal("the child ended early")
		}
	}
	return kill
}
