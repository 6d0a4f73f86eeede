//go:build emulator || gpu

package native_test

import (
	"testing"

	"exoc/csrc/gpu"
	"exoc/engine/native/gpus"
	"exoc/engine/op/reference"
)

func TestBlockDraftersOnGPU(t *testing.T) {
	eachGPU(t, func(t *testing.T, kind string) {
		device := must(must(gpus.Cards(kind))[0].Open(gpu.Options{Host: reference.Device{}}))
		for _, name := range []string{"z-lab-dflash-window", "deepspec-dspark"} {
			checkBlockLogits(t, device, name)
		}
	})
}
