package native

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"exoc/engine/op"
	"exoc/engine/weights"
)

func TestFit(t *testing.T) {
	const mib = 1 << 20
	table, err := weights.Random{Format: op.Format{Float: op.F32}}.Matrix("table", 1024, 1024)
	if err != nil {
		t.Fatal(err)
	}
	// A rank takes 4 MiB of weights and twice 1 MiB for a chunk, and in f16 1 KiB for each position.
	program := &op.Program{
		Ops:    []op.Op{op.Embed{Table: op.Whole(table), Out: op.Value{Width: 1024}}},
		Caches: []op.Heads{{Queries: 4, Group: 1, Size: 64}},
	}
	const fixed = 2 * (6*mib + rankOverhead)
	for _, tc := range []struct {
		name           string
		o              Options
		free           int64
		context, pages int
		refusal        string
	}{
		{"the model's own context", Options{}, 1 << 40, 8192, 256, ""},
		{"a default context shrinks", Options{}, fixed + 2*mib, 1024, 32, ""},
		{"f32 takes twice as much", Options{KV: "f32"}, fixed + 2*mib, 512, 16, ""},
		{"each sequence has its own", Options{Sequences: 2}, fixed + 2*mib, 512, 32, ""},
		{"a small context may be asked for", Options{Context: 33}, fixed + mib/4, 33, 2, ""},
		{"a default context shrinks only so far", Options{}, fixed + mib - 1, 0, 0, "a context of 512 needs 1.0 MiB"},
		{"a given context never shrinks", Options{Context: 1025}, fixed + 2*mib, 0, 0, "a context of 1025"},
		{"the weights do not fit", Options{}, 10 * mib, 0, 0, "the model needs 76 MiB and a context of 512 needs 1.0 MiB, but 10 MiB is free"},
		{"a cgroup is over its limit", Options{}, -mib, 0, 0, "0 B is free"},
	} {
		o, err := tc.o.Complete()
		if err != nil {
			t.Fatal(err)
		}
		got, err := fit([]*op.Program{program, program}, 8192, o, tc.free)
		if got.Context != tc.context || got.Pages != tc.pages || errors.Is(err, ErrNoRoom) != (tc.refusal != "") ||
			err != nil && !strings.Contains(err.Error(), tc.refusal) {
			t.Errorf("%s: got %+v and %v, want a context of %d in %d pages, or %q", tc.name, got, err, tc.context, tc.pages, tc.refusal)
		}
	}
}

func TestCgroupRoom(t *testing.T) {
	type files = map[string]string
	for _, tc := range []struct {
		name, membership string
		files            files
		want             int64
	}{
		{"no cgroups", "", nil, 1000},
		{"no limit", "0::/a\n", files{"a/memory.max": "max\n"}, 1000},
		{"a limit above what is free", "0::/a\n", files{"a/memory.max": "5000\n"}, 1000},
		{"the page cache is not used memory", "0::/a\n", files{"a/memory.max": "900\n", "a/memory.stat": "anon_thp 7\nanon 100\nfile 700\n"}, 800},
		{"a group above is tighter", "0::/a/b\n", files{"a/b/memory.max": "900", "a/memory.max": "600", "a/memory.stat": "anon 200"}, 400},
		{"a container sees its group as the root", "0::/docker/x\n", files{"memory.max": "300\n"}, 300},
		{"a group outside the namespace", "0::/../../a\n", files{"memory.max": "300\n"}, 300},
		{"version 1", "5:cpu,cpuacct:/b\n4:memory:/a\n0::/\n", files{
			"memory/memory.limit_in_bytes": "9223372036854771712\n", "memory/b/memory.limit_in_bytes": "1\n",
			"memory/a/memory.limit_in_bytes": "700\n", "memory/a/memory.stat": "rss 1\ntotal_rss_huge 2\ntotal_rss 50\n",
		}, 650},
	} {
		root := t.TempDir()
		for name, text := range tc.files {
			path := filepath.Join(root, name)
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
				t.Fatal(err)
			}
		}
		if got := cgroupRoom(root, tc.membership, 1000); got != tc.want {
			t.Errorf("%s: got %d, want %d", tc.name, got, tc.want)
		}
	}
}
