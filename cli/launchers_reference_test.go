//go:build reference

package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"exoc/engine"
)

// Their ranks are all on this machine, and have no key, so exoc opens no port.
func TestRealLaunchers(t *testing.T) {
	const prompt = "a text to go on from"
	want := decode[engine.Reply](t, exoc(prompt, greedy))
	cables := filepath.Join(t.TempDir(), "hosts.json")
	check(t, os.WriteFile(cables, []byte(`[{"ssh": "127.0.0.1", "ips": ["127.0.0.1"], "rdma": [null, "rdma_en2"]},
		{"ssh": "127.0.0.1", "ips": [], "rdma": ["rdma_en3", null]}]`), 0o600))
	for _, launcher := range []string{
		"mlx.launch --backend ring -n 3 --", "mlx.launch --backend jaccl --hostfile " + cables + " --", "mlx.launch --backend nccl -n 2 --",
		"mpirun --allow-run-as-root --oversubscribe -np 3", "mpirun --allow-run-as-root --oversubscribe --bind-to core:overload-allowed -np 2",
	} {
		cmd, fields := exocProcess(t, greedy), strings.Fields(launcher)
		cmd.Path, cmd.Err = exec.LookPath(fields[0])
		cmd.Args, cmd.Env, cmd.Stdout = slices.Concat(fields, cmd.Args, []string{prompt, "--log-level", "debug"}), append(cmd.Env, "EXOC_KEY="), new(strings.Builder)
		check(t, cmd.Start())
		r := ending(cmd)
		if got := decode[engine.Reply](t, r); !slices.Equal(got.Tokens, want.Tokens) || !strings.Contains(r.stderr, "transport=shm") || strings.Contains(r.stderr, "exoc:") {
			t.Errorf("%s: got %+v, want the tokens %v", launcher, r, want.Tokens)
		}
	}
}
