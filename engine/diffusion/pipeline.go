package diffusion

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"exoc/engine/internal/modeldir"
	"exoc/engine/weights"
)

// pipeline is what a model does.
type pipeline struct {
	family string
	inputs int
}

var pipelines = map[string]pipeline{
	"FluxPipeline": {Flux, 0}, "FluxKontextPipeline": {Flux, 1},
	"QwenImagePipeline": {Qwen, 0}, "QwenImageEditPipeline": {Qwen, 1}, "QwenImageEditPlusPipeline": {Qwen, MaxInputs},
}

const supportedModels = "exoc runs FLUX.1 schnell, dev, Krea and Kontext, Qwen-Image and Qwen-Image-Edit"

// pipelineOf reads a model_index.json, and returns the zero value for none.
func pipelineOf(index []byte) (p pipeline, err error) {
	var keys struct {
		Class string `json:"_class_name"`
	}
	if index == nil {
		return p, nil
	} else if err := json.Unmarshal(index, &keys); err != nil {
		return p, fmt.Errorf("%s: %w: %w", modeldir.PipelineFile, err, weights.ErrDamaged)
	} else if p = pipelines[keys.Class]; p.family == "" {
		return p, fmt.Errorf("the pipeline %.60q is not supported; %s", keys.Class, supportedModels)
	}
	return p, nil
}

var modelName = regexp.MustCompile(`flux|kontext|qwen`)

// pipelineNamed goes by the last part of a path that names a model, since mflux saves no model_index.json,
// and the tensors of a model that edits are those of one that does not.
func pipelineNamed(path string, f *family) pipeline {
	parts := strings.Split(strings.ToLower(filepath.ToSlash(path)), "/")
	slices.Reverse(parts)
	switch name := parts[max(slices.IndexFunc(parts, modelName.MatchString), 0)]; {
	case f == families[Flux] && strings.Contains(name, "kontext"):
		return pipeline{Flux, 1}
	case f == families[Flux]:
		return pipeline{Flux, 0}
	case !strings.Contains(name, "edit"):
		return pipeline{Qwen, 0}
	case strings.Contains(name, "2509") || strings.Contains(name, "plus"):
		return pipeline{Qwen, MaxInputs}
	}
	return pipeline{Qwen, 1}
}

// familyOf tells a transformer's by its tensors.
func familyOf(s weights.Source) (string, error) {
	for name, f := range families {
		if s.Has(f.imageIn+".weight") && s.Has("transformer_blocks.0."+f.streams[1].modulation+".weight") {
			return name, nil
		}
	}
	return "", errors.New("its transformer is of a kind that is not supported; " + supportedModels)
}

// textRows returns those that T5 was padded to in training, unless its tokenizer's config, which may be nil, allows fewer.
func textRows(guided bool, tokenizer []byte) int {
	rows := 256
	if guided {
		rows = 512
	}
	var keys struct {
		Most float64 `json:"model_max_length"`
	}
	if json.Unmarshal(tokenizer, &keys) == nil && keys.Most >= 1 {
		return int(min(keys.Most, float64(rows)))
	}
	return rows
}
