package hub

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"exoc/engine/internal/modeldir"
)

const (
	configFile          = "config.json"
	tokenizerFile       = "tokenizer.json"
	tokenizerConfigFile = "tokenizer_config.json"
	weightsFile         = modeldir.WeightsFile
	indexFile           = modeldir.IndexFile
)

var (
	// settingsFiles change what a model says: a copy that lacks one which its
	// repository has is incomplete.
	settingsFiles = []string{configFile, "generation_config.json", tokenizerFile, tokenizerConfigFile, "chat_template.jinja"}
	// tokenizerFiles are alternatives, of which a model needs only the first that it has.
	tokenizerFiles = []string{tokenizerFile, "tekken.json", "tiktoken.model"}
	// textFiles are all that NeedTokenizer fetches.
	textFiles = slices.Concat(settingsFiles, tokenizerFiles[1:], []string{"special_tokens_map.json", "chat_template.json", "1_Pooling/config.json"})
)

// selection is the part of a repository that one model needs.
type selection struct {
	paths   []string
	gguf    string // the first GGUF part; empty for a safetensors folder
	tag     string
	weights bool
	image   bool
}

// entry leaves its Files to be filled in.
func (s selection) entry(commit string, need Need) entry {
	return entry{Tag: s.tag, GGUF: s.gguf, Commit: commit, Weights: s.weights, Drafter: need == NeedDrafter && !s.weights, Files: make([]File, len(s.paths))}
}

// tensorTest is as Hub.DraftTensors.
type tensorTest = func(config []byte) func(name string) bool

// selectFiles picks a model's files from those available, on the hub or in a
// folder. Everything it returns is in available.
func selectFiles(available []string, tag string, need Need, drafts tensorTest, read func(path string) ([]byte, error)) (selection, error) {
	has := func(path string) bool { return slices.Contains(available, path) }
	models := ggufModels(available)
	tokenizer := slices.IndexFunc(tokenizerFiles, has)
	folderServes := (tokenizer >= 0 || need == NeedDrafter) && (need == NeedTokenizer || has(configFile) && (has(weightsFile) || has(indexFile)))
	var s selection
	switch {
	case tag == "" && !folderServes && modeldir.IsImageModel(available):
		if need != NeedAll {
			return s, errors.New("it is an image model; name a text model")
		}
		paths, err := imageFiles(available, read)
		if s = (selection{paths: paths, weights: true, image: true}); err != nil {
			return s, err
		}
	case tag != "" || (!folderServes && len(models) > 0):
		g, err := chooseGGUF(models, tag)
		if err != nil {
			return s, err
		}
		s = selection{paths: g.parts(), gguf: g.part(0), tag: g.uniqueTag(models), weights: true}
	case !folderServes:
		return s, unusable(available, need)
	default:
		s.paths = textFilesOf(has)
		if need != NeedDrafter {
			drafts = nil
		}
		if s.weights = need == NeedAll; need != NeedTokenizer {
			weights, err := safetensorsFiles(available, drafts, read)
			if err != nil {
				return s, err
			}
			s.paths = append(s.paths, weights...)
		}
	}
	for _, path := range s.paths {
		if !has(path) {
			return s, fmt.Errorf("the model needs %q, which the repository lacks; tell its publisher, or use another", path)
		}
	}
	return s, nil
}

func textFilesOf(has func(path string) bool) []string {
	tokenizer := slices.IndexFunc(tokenizerFiles, has)
	return slices.DeleteFunc(slices.Clone(textFiles), func(path string) bool { return !has(path) || slices.Index(tokenizerFiles, path) > tokenizer })
}

// safetensorsFiles returns the single file, or else the shards and their index.
func safetensorsFiles(available []string, drafts tensorTest, read func(path string) ([]byte, error)) ([]string, error) {
	if slices.Contains(available, weightsFile) {
		return []string{weightsFile}, nil
	}
	index, err := readIndex(indexFile, read)
	if err != nil {
		return nil, err
	}
	if drafts != nil {
		config, err := read(configFile)
		if err != nil {
			return nil, err
		}
		drafting, part := drafts(modeldir.PlainJSON(config)), maps.Clone(index.Files)
		if maps.DeleteFunc(part, func(tensor, _ string) bool { return !drafting(tensor) }); len(part) > 0 {
			index.Files = part
		}
	}
	own := slices.DeleteFunc(slices.Clone(available), func(file string) bool {
		matches, _ := path.Match("model*.safetensors", file) // as mlx-lm finds them
		return !matches
	})
	return append(index.Shards(own, func(shard string) bool { return slices.Contains(available, shard) }), indexFile), nil
}

func readIndex(name string, read func(path string) ([]byte, error)) (index modeldir.Index, err error) {
	text, err := read(name)
	if err != nil {
		return index, err
	}
	if err := json.Unmarshal(modeldir.TrimMark(text), &index); err != nil {
		return index, fmt.Errorf("read %s: %w; tell the model's publisher", name, err)
	}
	if len(index.Files) == 0 || slices.ContainsFunc(index.Names(), func(shard string) bool { return !hasExtension(shard, ".safetensors") }) {
		return index, fmt.Errorf("%s does not name safetensors files; tell the model's publisher", name)
	}
	return index, nil
}

// unusable says why a repository holds no model that exoc can read.
func unusable(available []string, need Need) error {
	const advice = "; use a repository with a safetensors or GGUF conversion"
	noTokenizer := "the repository has no " + strings.Join(tokenizerFiles, " or ")
	if need == NeedTokenizer {
		return errors.New(noTokenizer + advice)
	}
	if slices.Contains(available, weightsFile) || slices.Contains(available, indexFile) {
		if !slices.Contains(available, configFile) {
			return errors.New("the repository has no " + configFile + advice)
		}
		return errors.New(noTokenizer + "; use a conversion that has one, or a GGUF file")
	}
	for _, file := range available {
		if slices.Contains([]string{".safetensors", ".bin", ".pt", ".pth", ".onnx", ".h5", ".msgpack", ".npz"}, path.Ext(file)) {
			return fmt.Errorf("the repository has no %s or GGUF file, only files such as %q%s", weightsFile, file, advice)
		}
	}
	return errors.New("the repository has no weights" + advice)
}
