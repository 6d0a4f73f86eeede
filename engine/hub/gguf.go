package hub

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const defaultTag = "Q4_K_M"

// ggufModel is what a GGUF file's name says about its model.
type ggufModel struct {
	stem  string   // the path, less the part number and extension
	tag   string   // the quantization in the name, or else the stem
	parts []string // every file of the model, in order, present or not
}

var (
	splitName    = regexp.MustCompile(`(?i)^(.*)-(\d{5})(-of-(0\d{4})\.gguf)$`)
	quantization = regexp.MustCompile(`(?i)(?:\b|_)((?:UD-)?(?:[IT]?Q\d_\w+|(?:BF|FP?)(?:16|32)|(?:MX|NV)FP4\w*))\b`)
	// Vision projectors, importance matrices and macOS's "._" files sit beside models.
	notAModel = regexp.MustCompile(`(?i)^\.|mmproj|^imatrix`)
)

func parseGGUFName(file string) ggufModel {
	model := ggufModel{stem: strings.TrimSuffix(file, path.Ext(file)), parts: []string{file}}
	if m := splitName.FindStringSubmatch(file); m != nil {
		if count, _ := strconv.Atoi(m[4]); count > 0 {
			model.stem, model.parts = m[1], make([]string, count)
			for i := range count {
				model.parts[i] = fmt.Sprintf("%s-%05d%s", m[1], i+1, m[3])
			}
		}
	}
	model.tag = model.stem
	if m := quantization.FindAllStringSubmatch(model.stem, -1); m != nil {
		model.tag = strings.ToUpper(m[len(m)-1][1])
	}
	return model
}

// ggufModels groups paths into models. Of a model that comes both whole and
// split, it keeps the whole file.
func ggufModels(paths []string) []ggufModel {
	var models []ggufModel
	for _, file := range paths {
		name := path.Base(file)
		if hasExtension(name, ".gguf") && !notAModel.MatchString(name) {
			models = append(models, parseGGUFName(file))
		}
	}
	slices.SortFunc(models, func(a, b ggufModel) int {
		return cmp.Or(cmp.Compare(a.stem, b.stem), cmp.Compare(len(a.parts), len(b.parts)))
	})
	return slices.CompactFunc(models, func(a, b ggufModel) bool { return a.stem == b.stem })
}

func (g ggufModel) matches(tag string) bool {
	return strings.EqualFold(tag, g.tag) || strings.EqualFold(tag, g.stem) || strings.EqualFold(tag, g.parts[0])
}

// uniqueTag is the shortest tag that selects g among models.
func (g ggufModel) uniqueTag(models []ggufModel) string {
	if slices.ContainsFunc(models, func(other ggufModel) bool { return other.stem != g.stem && other.matches(g.tag) }) {
		return g.stem
	}
	return g.tag
}

// chooseGGUF picks by tag. With no tag it picks the only model, or the default.
func chooseGGUF(models []ggufModel, tag string) (ggufModel, error) {
	if len(models) == 0 {
		return ggufModel{}, errors.New("it has no GGUF file for a tag to pick; leave the tag out")
	}
	if len(models) == 1 && tag == "" {
		return models[0], nil
	}
	tag = cmp.Or(tag, defaultTag)
	matches := slices.DeleteFunc(slices.Clone(models), func(g ggufModel) bool { return !g.matches(tag) })
	switch len(matches) {
	case 0:
		return ggufModel{}, fmt.Errorf("no GGUF file is tagged %q; use one of %s", tag, tagList(models))
	case 1:
		return matches[0], nil
	}
	return ggufModel{}, fmt.Errorf("several GGUF files are tagged %q; use one of %s", tag, tagList(matches))
}

func tagList(models []ggufModel) string {
	var tags []string
	for _, g := range models {
		tags = append(tags, ":"+g.uniqueTag(models))
	}
	return strings.Join(tags, " ")
}
