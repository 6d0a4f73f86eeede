//go:build emulator || gpu

package native_test

import (
	"fmt"
	"slices"
	"testing"

	"exoc/engine/diffusion/diffusiontest"
	"exoc/engine/native"
)

func TestPicturesOnGPU(t *testing.T) {
	first := true
	eachGPU(t, func(t *testing.T, kind string) {
		for _, tc := range []struct {
			name string
			native.Options
		}{
			{"schnell", native.Options{}},
			{"schnell", native.Options{KV: "f32"}},
			{"mflux-kontext", native.Options{Shards: 2, Split: "tensor"}},
			{"qwen", native.Options{Shards: 2, Split: "pipeline"}},
			{"edit-2509", native.Options{}},
		} {
			t.Run(fmt.Sprint(tc.name, " ", tc.Split, tc.KV), func(t *testing.T) {
				if testing.Short() && !first {
					t.Skip("-short runs only one")
				}
				first, tc.Device = false, kind
				c := diffusiontest.Named(t, tc.name)
				p := must(native.LoadPainter(t.Context(), c.Path, tc.Options)).(*native.Painter)
				defer func() { must(0, p.Close()) }()
				if slices.ContainsFunc(p.Seats, func(s native.Seat) bool { return s.GPU == nil || !s.GPU.Features.Tiles }) {
					t.Fatalf("not all of %v have a GPU with its tiles", p.Seats)
				}
				c.Check(t, must(p.Paint(t.Context(), c.Request, nil)).Picture)
			})
		}
	})
}
