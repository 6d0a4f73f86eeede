package hub

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"exoc/engine/internal/modeldir"
)

var (
	// imageDocument matches the small files that an image model may need.
	imageDocument = regexp.MustCompile(`^(model_index\.json|scheduler/scheduler_config\.json|processor/preprocessor_config\.json|` +
		`(transformer|vae|text_encoder(_2)?)/(config|(diffusion_pytorch_)?model\.safetensors\.index)\.json|` +
		`tokenizer(_2)?/((tokenizer|tokenizer_config|special_tokens_map|added_tokens|vocab)\.json|merges\.txt|spiece\.model))$`)
	vocabulary = regexp.MustCompile(`^(tokenizer\.json|merges\.txt|spiece\.model)$`)
	oneOfMany  = regexp.MustCompile(`-\d+-of-\d+\.safetensors$`)
)

// imageFiles leaves out all that lies beside the components, such as their copy in a single file. After an error it returns the rest.
func imageFiles(available []string, read func(path string) ([]byte, error)) (paths []string, err error) {
	inside := func(folder string, wanted func(name string) bool) (names []string) {
		for _, file := range available {
			if name := path.Base(file); path.Dir(file) == folder && name[0] != '.' && wanted(name) {
				names = append(names, name)
			}
		}
		if names == nil {
			err = cmp.Or(err, fmt.Errorf("the repository lacks the files of its %s; use a whole FLUX.1 or Qwen-Image in the layout of diffusers or mflux", folder))
		}
		return names
	}
	components, tokenizers := []string{modeldir.Transformer, modeldir.Autoencoder, modeldir.Encoder}, []string{modeldir.Tokenizer}
	if slices.ContainsFunc(available, func(file string) bool {
		return path.Dir(file) == modeldir.Encoder2 || path.Dir(file) == modeldir.Tokenizer2
	}) {
		components, tokenizers = append(components, modeldir.Encoder2), append(tokenizers, modeldir.Tokenizer2)
	}
	paths = slices.DeleteFunc(slices.Clone(available), func(file string) bool { return !imageDocument.MatchString(file) })
	for _, folder := range components {
		found := inside(folder, func(name string) bool { return hasExtension(name, ".safetensors") })
		shards, failed := modeldir.Choose(modeldir.ComponentFiles, found, func(index string) (modeldir.Index, error) {
			if index = path.Join(folder, index); slices.Contains(available, index) {
				return readIndex(index, read)
			}
			return modeldir.Index{}, nil
		})
		for _, shard := range shards {
			paths = append(paths, folder+"/"+shard)
		}
		err = cmp.Or(err, failed)
	}
	for _, folder := range tokenizers {
		inside(folder, vocabulary.MatchString)
	}
	return paths, err
}

// imageComplete reports whether another program has finished fetching some chosen files, given all that it has, has begun or has listed.
func imageComplete(chosen, known []string, read func(path string) ([]byte, error)) bool {
	for i, file := range known {
		known[i] = strings.TrimSuffix(file, ".partial")
	}
	slices.Sort(known)
	all, err := imageFiles(slices.Compact(known), read)
	return err == nil && !slices.ContainsFunc(all, func(file string) bool {
		unindexed := oneOfMany.MatchString(file) && !slices.Contains(chosen, oneOfMany.ReplaceAllString(file, ".safetensors.index.json"))
		return unindexed || !slices.Contains(chosen, file)
	})
}

// imageFolderFiles goes one level down, even through links.
func imageFolderFiles(dir string) (paths []string) {
	for _, name := range namesIn(dir) {
		paths = append(paths, name)
		for _, inner := range namesIn(filepath.Join(dir, name)) {
			paths = append(paths, name+"/"+inner)
		}
	}
	return paths
}
