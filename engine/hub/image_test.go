package hub

import (
	"errors"
	"io/fs"
	"path/filepath"
	"testing"
)

const (
	imageIndex = "transformer/diffusion_pytorch_model.safetensors.index.json"
	lastShard  = "transformer/diffusion_pytorch_model-00002-of-00002.safetensors"
)

var (
	imageDocuments = tree{
		"model_index.json": "{}", "scheduler/scheduler_config.json": "{ }", "vae/config.json": "{  }",
		"tokenizer/vocab.json": "{}", "tokenizer/merges.txt": "", "tokenizer_2/spiece.model": "s",
		imageIndex: `{"weight_map":{"a":"diffusion_pytorch_model-00001-of-00002.safetensors","b":"diffusion_pytorch_model-00002-of-00002.safetensors"}}`,
	}
	diffusers = imageDocuments.with(tree{
		"transformer/diffusion_pytorch_model-00001-of-00002.safetensors": noise(1, 2500), lastShard: noise(2, 10),
		"vae/diffusion_pytorch_model.safetensors": noise(3, 10), "text_encoder/model.safetensors": noise(4, 10), "text_encoder_2/model.safetensors": noise(5, 10),
	})
	// exo's quantized repositories have mflux's files, and the original's indexes.
	mflux = imageDocuments.with(tree{
		"transformer/0.safetensors": noise(1, 10), "transformer/1.safetensors": noise(2, 10), "vae/0.safetensors": noise(3, 10),
		"text_encoder/0.safetensors": noise(4, 10), "text_encoder_2/0.safetensors": noise(5, 10),
		"text_encoder_2/model.safetensors.index.json": `{"weight_map":{"a":"model-00001-of-00001.safetensors"}}`,
	})
	besideImageModel = tree{"flux1-dev.safetensors": "x", "ae.safetensors": "y", "grid.jpeg": "z", "README.md": "r"}
)

func TestImageModelsComeWithoutWhatLiesBeside(t *testing.T) {
	for want, more := range map[*tree]tree{&diffusers: {"vae/diffusion_pytorch_model.fp16.safetensors": "h"}, &mflux: nil} {
		s := newStandIn(t, want.with(besideImageModel).with(more))
		h, refusal := s.open(t), errors.New("not this kind")
		h.Check = func([]byte) error { return errors.New("it is no text model") }
		h.CheckImage = func(remote fs.FS, path string) error {
			_, statErr := fs.Stat(remote, path+"/vae")
			config, err := fs.ReadFile(remote, path+"/vae/config.json")
			must(t, errors.Join(statErr, err))
			equal(t, "the config", string(config), imageDocuments["vae/config.json"])
			return refusal
		}
		_, err := h.Pull(t.Context(), testRepo)
		wantError(t, err, "not this kind")
		equal(t, "requests for weights", len(s.seen("/cdn/")), 0)
		_, err = h.Resolve(t.Context(), testRepo, NeedTokenizer)
		wantError(t, err, "an image model")

		refusal = nil
		dir := resolve(t, h, testRepo, NeedAll)
		equal(t, "the files", readTree(t, dir), *want)
		cached, _, err := h.Lookup(testRepo, NeedAll)
		must(t, errors.Join(err, cached.Check()))
		local, err := AtPath(writeTree(t, t.TempDir(), want.with(besideImageModel)), "machine")
		must(t, errors.Join(err, local.Check()))
		equal(t, "the listings", []any{cached.Image(), local.Image(), len(local.Files)}, []any{true, true, len(*want)})
		removed, _, err := h.Remove(t.Context(), testRepo)
		must(t, err)
		equal(t, "what was removed", []string{removed[0].State, removed[0].Path}, []string{StateReady, dir})
	}
}

func TestIncompleteImageModels(t *testing.T) {
	for want, files := range map[string]tree{
		"files of its vae": diffusers.without("vae/diffusion_pytorch_model.safetensors"), "files of its tokenizer;": diffusers.without("tokenizer/merges.txt"),
		"files of its text_encoder_2": diffusers.without("text_encoder_2/model.safetensors"), lastShard: diffusers.without(lastShard),
	} {
		_, err := newStandIn(t, files).open(t).Pull(t.Context(), testRepo)
		wantError(t, err, want)
	}
}

func TestImageModelsInExosFolder(t *testing.T) {
	for name, tc := range map[string]struct {
		files tree
		whole bool
	}{
		"diffusers":         {diffusers.with(tree{"flux1-dev.safetensors.partial": "x"}), true},
		"mflux":             {mflux, true},
		"a shard under way": {mflux.with(tree{"transformer/2.safetensors.partial": "x"}), false},
		"no index yet":      {diffusers.without(imageIndex).without(lastShard), false},
	} {
		h := newStandIn(t, nil).open(t)
		writeTree(t, filepath.Join(h.exoFolders[0], folderName(testRepo)), tc.files)
		_, found, err := h.Lookup(testRepo, NeedAll)
		must(t, err)
		equal(t, name, found, tc.whole)
	}
}
