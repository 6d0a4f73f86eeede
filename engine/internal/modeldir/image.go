package modeldir

import (
	"io/fs"
	"path"
	"slices"
	"strings"
)

// The folders and files of an image model, as diffusers names them.
const (
	Transformer, Autoencoder = "transformer", "vae"
	Encoder, Tokenizer       = "text_encoder", "tokenizer"
	Encoder2, Tokenizer2     = "text_encoder_2", "tokenizer_2"

	PipelineFile  = "model_index.json"
	SchedulerFile = "scheduler/scheduler_config.json"
	ProcessorFile = "processor/preprocessor_config.json"
)

// ComponentFiles are what diffusers and transformers call the weights in one of those folders.
var ComponentFiles = []string{"diffusion_pytorch_model.safetensors", WeightsFile}

// IsImageModel tells one by the paths of its files. It may be of a kind that exoc does not run.
func IsImageModel(paths []string) bool {
	return slices.ContainsFunc(paths, func(name string) bool {
		return name == PipelineFile || path.Dir(name) == Transformer && strings.HasSuffix(name, ".safetensors")
	})
}

// HoldsImageModel does the same for a folder.
func HoldsImageModel(fsys fs.FS, dir string) bool {
	var paths []string
	for _, folder := range []string{".", Transformer} {
		entries, _ := fs.ReadDir(fsys, path.Join(dir, folder)) // one that cannot be read holds nothing
		for _, e := range entries {
			paths = append(paths, path.Join(folder, e.Name()))
		}
	}
	return IsImageModel(paths)
}
