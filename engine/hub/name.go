package hub

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"exoc/engine/internal/modeldir"
)

// modelID names a hub repository and, with a tag, one GGUF model in it.
type modelID struct{ repo, tag string }

func (id modelID) String() string {
	if id.tag == "" {
		return id.repo
	}
	return id.repo + ":" + id.tag
}

var (
	hubAddress  = regexp.MustCompile(`^(https://)?(huggingface|hf)\.co/`)
	repoPattern = regexp.MustCompile(`^(\b[\w.-]{1,96}\b/)?\b[\w.-]{1,96}\b$`)
)

func parseID(name string) (modelID, error) {
	repo, tag, tagged := strings.Cut(hubAddress.ReplaceAllString(name, ""), ":")
	if !validRepo(repo) || (tagged && !safePath(tag)) {
		return modelID{}, fmt.Errorf("%q is not a Hugging Face id; write ORG/NAME, or ORG/NAME:Q4_K_M for a GGUF file", name)
	}
	return modelID{repo, tag}, nil
}

// validRepo is the hub's rule. It bans "--", so folder names map back to ids.
func validRepo(repo string) bool {
	return repoPattern.MatchString(repo) && !strings.Contains(repo, "--") && !strings.Contains(repo, "..")
}

func folderName(repo string) string { return strings.ReplaceAll(repo, "/", "--") }
func repoName(folder string) string { return strings.ReplaceAll(folder, "--", "/") }

// localName reports whether name means something on disk, present or not.
func localName(name string) (path, tag string, ok bool) {
	if hubAddress.MatchString(name) {
		return "", "", false
	}
	path = expandTilde(name)
	if _, err := os.Stat(path); err == nil {
		return path, "", true
	}
	before, tag, _ := strings.Cut(path, ":")
	if info, err := os.Stat(before); err == nil && info.IsDir() {
		return before, tag, true
	}
	looksLikePath := strings.IndexAny(before, "./~") == 0 || strings.HasSuffix(before, "/") ||
		strings.Count(before, "/") > 1 || hasExtension(before, ".gguf") || hasExtension(before, ".safetensors")
	return path, "", looksLikePath
}

func resolveLocal(path, tag string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("%q does not exist; give a model's folder, a GGUF file, or a Hugging Face id such as ORG/NAME", path)
	case err != nil:
		return "", err
	case info.IsDir():
		return resolveFolder(path, tag)
	case !info.Mode().IsRegular() || !hasExtension(path, ".gguf"):
		return "", fmt.Errorf("%q is not a .gguf file; for a safetensors model, give its folder", path)
	}
	return firstPart(filepath.Dir(path), parseGGUFName(filepath.Base(path)))
}

func resolveFolder(dir, tag string) (string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	var names []string
	for _, e := range entries {
		names = append(names, e.Name())
	}
	models := ggufModels(names)
	if tag == "" {
		tensors := slices.ContainsFunc(names, func(name string) bool { return hasExtension(name, ".safetensors") })
		// With none of these they are no model, but an adapter or the like.
		whole := slices.Contains(names, configFile) || slices.Contains(names, weightsFile) || slices.Contains(names, indexFile)
		switch {
		case tensors && (whole || len(models) == 0), modeldir.HoldsImageModel(os.DirFS(dir), "."):
			return dir, nil
		case len(models) > 1:
			return "", fmt.Errorf("%q holds several GGUF models; give one file, or add one of these tags: %s", dir, tagList(models))
		case len(models) == 0 && slices.ContainsFunc(names, func(name string) bool { return name == configFile || slices.Contains(tokenizerFiles, name) }):
			return dir, nil
		case len(models) == 0:
			return "", fmt.Errorf("%q holds no model; give a folder with config.json and safetensors files, or a GGUF file", dir)
		}
	}
	model, err := chooseGGUF(models, tag)
	if err != nil {
		return "", fmt.Errorf("%q: %w", dir, err)
	}
	return firstPart(dir, model)
}

func firstPart(dir string, model ggufModel) (string, error) {
	for _, part := range model.parts() {
		if _, err := os.Stat(filepath.Join(dir, part)); err != nil {
			return "", fmt.Errorf("%w; put all %d parts of the GGUF model in one folder", err, max(model.split, 1))
		}
	}
	return filepath.Join(dir, model.part(0)), nil
}

func hasExtension(path, extension string) bool {
	return strings.EqualFold(filepath.Ext(path), extension)
}
