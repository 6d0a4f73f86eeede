package diffusion_test

import (
	"bytes"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"exoc/engine/diffusion"
	"exoc/engine/diffusion/diffusiontest"
	"exoc/engine/weights"
)

// change returns a file's new contents, or nil to leave it out.
type change func(name string, data []byte) []byte

// copied returns a changed copy of a model, in a folder of some name.
func copied(t *testing.T, model, as string, changed change) string {
	t.Helper()
	from, to := diffusiontest.Folder(t, model), filepath.Join(t.TempDir(), as)
	must(t, filepath.WalkDir(from, func(path string, entry os.DirEntry, err error) error {
		if must(t, err); entry.IsDir() {
			return nil
		}
		data, err := os.ReadFile(path)
		must(t, err)
		name := path[len(from)+1:]
		if data = changed(name, data); data == nil {
			return nil
		}
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(to, name)), 0o777))
		return os.WriteFile(filepath.Join(to, name), data, 0o666)
	}))
	return to
}

func without(prefixes ...string) change {
	return func(name string, data []byte) []byte {
		if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			return nil
		}
		return data
	}
}

func replacing(file, from, to string) change {
	return func(name string, data []byte) []byte {
		if name == file {
			return bytes.ReplaceAll(data, []byte(from), []byte(to))
		}
		return data
	}
}

func TestDescriptions(t *testing.T) {
	t.Parallel()
	flux := func(inputs int, guidance float32) diffusion.Description {
		return diffusion.Description{Family: diffusion.Flux, Inputs: inputs, Steps: [3]int{10, 25, 50}, Guidance: guidance, Unit: 8}
	}
	qwen := func(inputs int) diffusion.Description {
		return diffusion.Description{Family: diffusion.Qwen, Inputs: inputs, Steps: [3]int{10, 25, 50}, Guidance: 4, Negative: true, Unit: 16}
	}
	for model, want := range map[string]diffusion.Description{
		"FLUX.1-schnell": {Family: diffusion.Flux, Steps: [3]int{1, 2, 4}, Unit: 8},
		"FLUX.1-dev":     flux(0, 3.5), "FLUX.1-Kontext-dev": flux(1, 2.5),
		"Qwen-Image": qwen(0), "Qwen-Image-Edit": qwen(1), "Qwen-Image-Edit-2509": qwen(3),
	} {
		marked := func(name string, data []byte) []byte {
			if strings.HasSuffix(name, ".json") {
				return append([]byte("\ufeff"), data...)
			}
			return data
		}
		byIndex, byName := copied(t, model, "m", marked), copied(t, model, "edit/org--"+strings.ToLower(model)+"/0123", without("model_index", "scheduler"))
		for _, path := range []string{byIndex, byName} {
			m, err := diffusion.Survey(nil, path, weights.Rounding{})
			if must(t, err); m.Description != want {
				t.Errorf("%s is %+v, want %+v", path, m.Description, want)
			}
			must(t, m.Close())
		}
	}
}

func TestRefusedModels(t *testing.T) {
	t.Parallel()
	const flux, config = "FLUX.1-dev", "transformer/config.json"
	for _, tc := range []struct {
		model, want string
		change
	}{
		{flux, `"StableDiffusion3Pipeline" is not supported`, replacing("model_index.json", "FluxP", "StableDiffusion3P")},
		{flux, `"FluxFillPipeline" is not supported`, replacing("model_index.json", "FluxP", "FluxFillP")},
		{flux, "not of one model", replacing("model_index.json", "FluxP", "QwenImageP")},
		{flux, "not Fill", replacing(config, `"in_channels": 64`, `"in_channels": 384`)},
		{flux, `would not use, such as "single_transformer_blocks.1.`, replacing(config, `"num_single_layers": 2`, `"num_single_layers": 1`)},
		{flux, `has no tensor "transformer_blocks.2.`, replacing(config, `"num_layers": 2`, `"num_layers": 3`)},
		{flux, `would not use, such as "encoder.block.1.`, replacing("text_encoder_2/config.json", `"num_layers": 2`, `"num_layers": 1`)},
		{"Qwen-Image", `hidden_act "gelu"`, replacing("text_encoder/config.json", `"silu"`, `"gelu"`)},
		{flux, "scheduler is not supported", replacing("scheduler/scheduler_config.json", "Euler", "Heun")},
		{flux, "00002-of-00006.safetensors is missing", without("transformer/diffusion_pytorch_model-00002")},
		{flux, "has no folder text_encoder_2", without("text_encoder_2")},
		{flux, "not a single file", without("transformer", "model_index")},
		{flux, "tokenizer", without("tokenizer_2")},
		{"FLUX.1-Kontext-dev-4bit", "of a kind that is not supported", replacing("transformer/0.safetensors", "norm1_context", "norm1_other__")},
		{"Qwen-Image-Edit-2509-4bit", "without the vision tower", replacing("text_encoder/0.safetensors", "visual.patch", "vision.patch")},
	} {
		if _, err := diffusion.Open(copied(t, tc.model, "m", tc.change), weights.Rounding{}); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("the error is %v, want one with %q", err, tc.want)
		}
	}
	for model, r := range map[string]weights.Rounding{"FLUX.1-Kontext-dev-4bit": {Format: "q8"}, flux: {Format: "q8", Ignore: []string{"wi_0", "lm_head"}}} {
		if _, err := diffusion.Open(diffusiontest.Folder(t, model), r); err == nil || !strings.Contains(err.Error(), "already") && !strings.Contains(err.Error(), "lm_head") {
			t.Errorf("%s with %+v: the error is %v", model, r, err)
		}
	}
}

func TestAFollowerNeedsOnlyItsShards(t *testing.T) {
	slow(t)
	c, stages := diffusiontest.Named(t, "schnell"), shape{{1, 1, 1, 1}}
	m, err := diffusion.Survey(nil, c.Path, weights.Rounding{})
	must(t, err)
	defer m.Close()
	check(t, crew{path: c.Path, shape: stages, follows: func(rank int) string {
		files, err := m.Transformer.Files(stages.plan(4), rank)
		if must(t, err); len(files) != 1+rank/3 { // each block has a shard, and the last rank also needs proj_out
			t.Errorf("rank %d needs %q", rank, files)
		}
		return copied(t, "FLUX.1-schnell", "m", func(name string, data []byte) []byte {
			if !strings.HasPrefix(name, "transformer/") {
				return nil
			} else if strings.HasSuffix(name, ".safetensors") && !slices.Contains(files, name) {
				data, err = weights.ReadHead(bytes.NewReader(data), name, int64(len(data)))
				must(t, err)
			}
			return data
		})
	}}.start(t), c)
}

// A folder with a patched config, index or header is refused, or its parts can be recorded.
func FuzzFolder(f *testing.F) {
	var names []string
	files := fstest.MapFS{}
	for _, model := range []string{"FLUX.1-dev", "FLUX.1-Kontext-dev-4bit", "Qwen-Image-Edit-2509-4bit"} {
		folder := os.DirFS(diffusiontest.Folder(f, "."))
		must(f, fs.WalkDir(folder, model, func(name string, entry fs.DirEntry, err error) error {
			if must(f, err); entry.IsDir() {
				return nil
			}
			data, err := fs.ReadFile(folder, name)
			files[name], names = &fstest.MapFile{Data: data}, append(names, name)
			return err
		}))
	}
	for i, name := range names {
		if strings.HasSuffix(name, "/model_index.json") || strings.HasSuffix(name, "vae/config.json") {
			f.Add(uint8(i), uint16(200), []byte{})
		}
	}
	f.Fuzz(func(t *testing.T, file uint8, at uint16, patch []byte) {
		name, patched := names[int(file)%len(names)], maps.Clone(files)
		data := bytes.Clone(files[name].Data)
		copy(data[int(at)%len(data):], patch)
		patched[name] = &fstest.MapFile{Data: data}
		model, _, _ := strings.Cut(name, "/")
		if m, err := diffusion.Survey(patched, model, weights.Rounding{}); err == nil {
			must(t, m.Close())
		}
	})
}
