package place

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"exoc/engine/diffusion/diffusiontest"
	"exoc/engine/native"
)

func TestPlacePainter(t *testing.T) {
	const flux, qwen = "FLUX.1-dev", "Qwen-Image"
	// A tiny model takes machines this slow about as long as a real one takes real ones.
	slow := func(name string, compute, memory float64) Machine {
		m := pc(name, 50, memory)
		m.Compute = compute * 1e9
		return m
	}
	a, b, c := slow("a", 1, 32), slow("b", 1, 31), slow("c", 1, 30)
	for _, tc := range []struct {
		name, model string
		machines    []Machine
		s           Settings
		terms       Terms
		want, why   string
	}{
		{name: "fast links share the arithmetic", model: flux, machines: wire(all(thunderbolt), a, b), want: "tensor a b"},
		{name: "compute decides, not bandwidth", model: flux, machines: wire(all(Link{}), a, slow("b", 2, 8)), want: "b", why: "a is left out"},
		{name: "sums are too large for Wi-Fi", model: flux, machines: wire(all(wifi), slow("a", 300, 32), slow("b", 200, 32)), want: "a", why: "the best plan with it would take"},
		{name: "but two branches have none", model: qwen, machines: wire(all(wifi), slow("a", 10, 32), slow("b", 10, 31)), want: "pipeline a b x2|tensor a b x2", why: "two branches"},
		{name: "the roomiest leads", model: qwen, machines: wire(all(gigabit), b, slow("z", 1, 64)), want: "pipeline z b x2|tensor z b x2"},
		{name: "a node without room", model: flux, machines: wire(all(thunderbolt), a, b, slow("c", 9, 0.001)), want: "tensor a b", why: "c is left out"},
		{name: "shards are kept", model: qwen, machines: wire(all(thunderbolt), a, b, c), s: Settings{Shards: 1, Context: 99}, want: "a", why: "no more nodes than 1"},
		{name: "as far as there are nodes", model: flux, machines: wire(all(thunderbolt), a, b), s: Settings{Shards: 3}, want: "tensor a b short", why: "3 nodes were asked for"},
		{name: "named nodes", model: flux, machines: wire(all(thunderbolt), a, b, c), terms: Terms{Nodes: []string{"c", "b"}}, want: "tensor b c", why: "other nodes were asked for"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			p, err := must(Study(t.Context(), diffusiontest.Folder(t, tc.model), tc.s)).Place(tc.machines, tc.terms)
			got, why := outline(p), strings.Join(p.Why, "\n")
			if p.Pipelines > 1 {
				got += fmt.Sprint(" x", p.Pipelines)
			}
			if err != nil || !strings.Contains("|"+tc.want+"|", "|"+got+"|") || !strings.Contains(why, tc.why) {
				t.Errorf("got %q and %v, want %q and %q in:\n%s", got, err, tc.want, tc.why, why)
			}
		})
	}
	_, err := must(Study(t.Context(), diffusiontest.Folder(t, flux), Settings{})).Place(wire(all(gigabit), slow("a", 1, 0.001), slow("b", 1, 0.001)), Terms{})
	if !errors.Is(err, native.ErrNoRoom) || !strings.Contains(err.Error(), "2.05 MiB free on a and b") {
		t.Errorf("with no room the error is %v", err)
	}
}
