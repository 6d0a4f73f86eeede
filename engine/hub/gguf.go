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
	stem   string // the path, less the part number and extension
	tag    string // the quantization in the name, or else the stem
	ending string // what follows the stem, or in a split model the part number
	split  int    // how many parts it has, or 0 if it is one plain file
}

var (
	splitName    = regexp.MustCompile(`(?i)^(.*)-(\d{5})(-of-(0\d{4})\.gguf)$`)
	quantization = regexp.MustCompile(`(?i)(?:\b|_)((?:UD-)?(?:[IT]?Q\d_\w+|(?:BF|FP?)(?:16|32)|(?:MX|NV)FP4\w*))\b`)
	// Vision projectors, importance matrices and macOS's "._" files sit beside models.
	notAModel = regexp.MustCompile(`(?i)^\.|mmproj|^imatrix`)
)

func parseGGUFName(file string) ggufModel {
	model := ggufModel{stem: strings.TrimSuffix(file, path.Ext(file)), ending: path.Ext(file)}
	if m := splitName.FindStringSubmatch(file); m != nil {
		if count, _ := strconv.Atoi(m[4]); count > 0 {
			model.stem, model.ending, model.split = m[1], m[3], count
		}
	}
	model.tag = model.stem
	if m := quantization.FindAllStringSubmatch(model.stem, -1); m != nil {
		model.tag = strings.ToUpper(m[len(m)-1][1])
	}
	return model
}

// part names a file of the model, from 0.
func (g ggufModel) part(i int) string {
	if g.split == 0 {
		return g.stem + g.ending
	}
	return fmt.Sprintf("%s-%05d%s", g.stem, i+1, g.ending)
}

// parts names them all, in order, present or not.
func (g ggufModel) parts() []string {
	parts := make([]string, max(g.split, 1))
	for i := range parts {
		parts[i] = g.part(i)
	}
	return parts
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
		return cmp.Or(cmp.Compare(a.stem, b.stem), cmp.Compare(a.split, b.split))
	})
	return slices.CompactFunc(models, func(a, b ggufModel) bool { return a.stem == b.stem })
}

func (g ggufModel) matches(tag string) bool {
	return strings.EqualFold(tag, g.tag) || strings.EqualFold(tag, g.stem) || strings.EqualFold(tag, g.part(0))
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
	const mostTags = 100
	var tags []string
	for i, g := range models {
		if i == mostTags {
			return fmt.Sprintf("%s and %d more", strings.Join(tags, " "), len(models)-i)
		}
		tags = append(tags, ":"+g.uniqueTag(models))
	}
	return strings.Join(tags, " ")
}
