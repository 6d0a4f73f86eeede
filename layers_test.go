package main

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// layers has the packages from the lowest up. Each imports only from layers below its own.
var layers = [][]string{
	{"engine/op", "internal/self", "internal/keyed", "internal/wait", "engine/internal/modeldir", "csrc/gpu/driver"},
	{"engine/op/reference"},
	{"engine/op/conformance", "engine/weights", "engine/kv", "engine/token", "engine/hub"},
	{"engine/nn", "engine/chat", "engine/grammar", "engine/diffusion/studio", "engine/diffusion/picture"},
	{"engine/model", "engine/dialect", "engine/diffusion/encoder", "engine/diffusion/vae"},
	{"engine/schedule", "engine/diffusion"},
	{"engine/draft", "engine/diffusion/diffusiontest"},
	{"engine"},
	{"collective/rdma"},
	backEnds,
	{"collective/meet"},
	{"collective/launcher"},
	{"engine/native/gpus"},
	{"engine/native"},
	{"cluster/members", "cluster/place", "cluster/store", "cluster/card"},
	{"cluster/gauge"},
	{"cluster"},
	{"server/dashboard"},
	{"server", "bench"},
	{"cli"},
	{"exoc", "internal/limits"},
}

// backEnds are the devices, their drivers and the collective. They import only op and driver, and only their wirers import them.
var (
	backEnds = []string{"csrc/cpu", "collective", "csrc/gpu", "csrc/gpu/emulator", "metal", "metal/standin", "cuda", "cuda/standin"}
	wirers   = []string{"collective/meet", "collective/launcher", "engine/native", "engine/native/gpus", "bench"}
)

func layerOf(name string) int {
	return slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, name) })
}

func goTool(t *testing.T, cgo string, arguments ...string) string {
	t.Helper()
	var complaints strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", arguments...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED="+cgo), &complaints
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &complaints)
	}
	return string(out)
}

func TestImportsGoDownTheLayers(t *testing.T) {
	for line := range strings.Lines(goTool(t, "1", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")) {
		paths := strings.Fields(line)
		name := strings.TrimPrefix(paths[0], "exoc/")
		if layerOf(name) < 0 {
			t.Errorf("%s is in no layer; give it its place", name)
			continue
		}
		for _, path := range paths[1:] {
			imported, ours := strings.CutPrefix(path, "exoc/")
			if path == "C" && layerOf(name) <= layerOf("engine") || ours && (layerOf(imported) >= layerOf(name) ||
				slices.Contains(backEnds, name) && imported != "engine/op" && imported != "csrc/gpu/driver" && imported != "collective/rdma" ||
				slices.Contains(backEnds, imported) && !slices.Contains(wirers, name)) {
				t.Errorf("%s may not import %s", name, imported)
			}
		}
	}
}

func TestLowLayersBuildWithoutC(t *testing.T) {
	arguments := []string{"build"}
	for _, name := range slices.Concat(layers[:layerOf("engine")+1]...) {
		arguments = append(arguments, "./"+name)
	}
	goTool(t, "0", arguments...)
}
