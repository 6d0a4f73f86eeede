//go:build emulator || gpu

package native_test

import (
	"testing"

	"exoc/engine/native"
)

func TestSmallFloatsOnGPU(t *testing.T) {
	if testing.Short() {
		t.Skip("-short leaves these formats to the conformance suite")
	}
	eachGPU(t, func(t *testing.T, kind string) {
		for _, name := range []string{blockFP8, mixedNVFP4} {
			m := readTiny(name)
			e := loadOnGPU(t, m.path, native.Options{Device: kind, Context: 96, KV: "f32"})
			m.check(t, name, logitsOf(t, e, m.tokens, len(m.tokens)-2), 1e-3, 1e-3)
		}
	})
}
