package token

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// maxSteps bounds a sequence, since every word passes through each step.
const maxSteps = 16

// jsonStep has the fields of every normalizer, pre-tokenizer, post-processor and decoder we read.
type jsonStep struct {
	Type string `json:"type"`

	Normalizers   []*jsonStep `json:"normalizers"`
	PreTokenizers []*jsonStep `json:"pretokenizers"`
	Processors    []*jsonStep `json:"processors"`
	Decoders      []*jsonStep `json:"decoders"`

	Pattern          struct{ String, Regex string } `json:"pattern"`
	Content          string                         `json:"content"`
	Prepend          string                         `json:"prepend"`
	Behavior         string                         `json:"behavior"`
	Invert           bool                           `json:"invert"`
	IndividualDigits bool                           `json:"individual_digits"`
	AddPrefixSpace   *bool                          `json:"add_prefix_space"`
	UseRegex         *bool                          `json:"use_regex"`
	Replacement      string                         `json:"replacement"`
	PrependScheme    string                         `json:"prepend_scheme"`
	Split            *bool                          `json:"split"`
	Charmap          []byte                         `json:"precompiled_charsmap"`
	Start            int                            `json:"start"`
	Stop             int                            `json:"stop"`

	Single []struct {
		SpecialToken *struct {
			ID string `json:"id"`
		}
	} `json:"single"`
	SpecialTokens map[string]struct {
		IDs []int32 `json:"ids"`
	} `json:"special_tokens"`
}

// each calls read on every step of a sequence, however nested, or on a single step.
func (s *jsonStep) each(read func(*jsonStep) error) error {
	steps := s.flatten(nil)
	if len(steps) > maxSteps {
		return fmt.Errorf("a sequence has %d steps and the limit is %d", len(steps), maxSteps)
	}
	byteLevels := 0
	for _, step := range steps {
		if step.Type == "ByteLevel" {
			byteLevels++
		}
		if byteLevels > 1 { // each would double the text
			return fmt.Errorf("a second ByteLevel step is %w", ErrUnsupported)
		}
		if err := read(step); err != nil {
			return err
		}
	}
	return nil
}

func (s *jsonStep) flatten(steps []*jsonStep) []*jsonStep {
	if s == nil {
		return steps
	}
	if s.Type != "Sequence" {
		return append(steps, s)
	}
	for _, step := range slices.Concat(s.Normalizers, s.PreTokenizers, s.Processors, s.Decoders) {
		steps = step.flatten(steps)
	}
	return steps
}

func valueOr(option *bool, absent bool) bool {
	if option == nil {
		return absent
	}
	return *option
}

func (t *Tokenizer) readNormalizer(s *jsonStep) error {
	switch s.Type {
	case "NFC":
		t.normalizers = append(t.normalizers, nfc)
	case "Prepend":
		t.normalizers = append(t.normalizers, prepend(s.Prepend))
	case "Replace":
		if s.Pattern.String != " " || s.Content != metaspace {
			return fmt.Errorf("normalizer Replace of %.40q by %.40q is %w", s.Pattern.String+s.Pattern.Regex, s.Content, ErrUnsupported)
		}
		t.normalizers = append(t.normalizers, escapeSpaces)
	default:
		return fmt.Errorf("normalizer %.40q is %w", s.Type, ErrUnsupported)
	}
	return nil
}

func (t *Tokenizer) readPreTokenizer(s *jsonStep) error {
	add := func(step splitter) { t.splitters = append(t.splitters, step) }
	switch s.Type {
	case "ByteLevel":
		if valueOr(s.AddPrefixSpace, true) {
			add(ensurePrefix(" ", false))
		}
		if valueOr(s.UseRegex, true) {
			add(splitByScanner(scanGPT2))
		}
		add(spellBytes)
	case "Digits":
		if s.IndividualDigits {
			add(splitByScanner(scanDigit))
		} else {
			add(splitByScanner(scanDigitRun))
		}
	case "Metaspace":
		scheme, err := s.metaspaceScheme()
		if err != nil {
			return err
		}
		add(spellMetaspaces)
		if scheme != "never" {
			add(ensurePrefix(metaspace, scheme == "first"))
		}
		if valueOr(s.Split, true) {
			add(splitByScanner(scanMetaspace))
		}
	case "Split":
		if s.Pattern.String == " " && s.Behavior == "MergedWithPrevious" && !s.Invert { // Gemma's
			add(splitByScanner(scanThroughSpace))
			break
		} else if s.Pattern.Regex == "" {
			return fmt.Errorf("pre-tokenizer Split on the plain string %.40q is %w", s.Pattern.String, ErrUnsupported)
		}
		// To keep only the matches is to isolate them, where the pattern leaves no gaps.
		keepsAll := s.Behavior == "Removed" && s.Invert && scanners[s.Pattern.Regex] != nil
		if s.Behavior != "Isolated" && !keepsAll {
			return fmt.Errorf("pre-tokenizer Split with behavior %.40q is %w", s.Behavior, ErrUnsupported)
		}
		step, err := splitByPattern(s.Pattern.Regex)
		if err != nil {
			return err
		}
		add(step)
	default:
		return fmt.Errorf("pre-tokenizer %.40q is %w", s.Type, ErrUnsupported)
	}
	return nil
}

// metaspaceScheme says which parts of a text get a leading space: always, first or never.
func (s *jsonStep) metaspaceScheme() (string, error) {
	scheme := cmp.Or(s.PrependScheme, "always")
	switch {
	case s.Replacement != metaspace:
		return "", fmt.Errorf("a Metaspace step with replacement %.40q is %w", s.Replacement, ErrUnsupported)
	case !valueOr(s.AddPrefixSpace, true):
		return "never", nil
	case scheme != "always" && scheme != "first" && scheme != "never":
		return "", fmt.Errorf("prepend_scheme %.40q is %w", scheme, ErrUnsupported)
	}
	return scheme, nil
}

// readPostProcessor keeps what a template puts around the text.
func (t *Tokenizer) readPostProcessor(s *jsonStep) error {
	if s.Type == "ByteLevel" { // it only trims offsets
		return nil
	}
	if s.Type != "TemplateProcessing" {
		return fmt.Errorf("post-processor %.40q is %w", s.Type, ErrUnsupported)
	}
	var prefix []int32
	side := &prefix
	for _, item := range s.Single {
		if item.SpecialToken == nil {
			side = &t.suffix
			continue
		}
		ids := s.SpecialTokens[item.SpecialToken.ID].IDs
		if len(ids) == 0 || slices.ContainsFunc(ids, func(id int32) bool { return t.Piece(id) == "" }) {
			return fmt.Errorf("the post-processor's token %.40q is not in the vocabulary", item.SpecialToken.ID)
		}
		*side = append(*side, ids...)
	}
	t.prefix = append(prefix, t.prefix...)
	return nil
}

// readJSON accepts the chains of steps that can be decoded one piece at a time.
func (d *decoder) readJSON(root *jsonStep) error {
	steps := root.flatten(nil)
	names := make([]string, len(steps))
	for i, s := range steps {
		names[i] = s.Type
		if s.Type == "Replace" && (s.Pattern.String != metaspace || s.Content != " ") {
			names[i] = fmt.Sprintf("Replace(%q by %q)", s.Pattern.String+s.Pattern.Regex, s.Content)
		}
		if s.Type == "Strip" && (s.Content != " " || s.Start != 1 || s.Stop != 0) {
			names[i] = fmt.Sprintf("Strip(%q, %d, %d)", s.Content, s.Start, s.Stop)
		}
	}
	switch chain := strings.Join(names, ", "); chain {
	case "ByteLevel":
		d.byteLevel = true
	case "Replace, ByteFallback, Fuse":
		d.byteFallback = true
	case "Replace, ByteFallback, Fuse, Strip":
		d.byteFallback, d.lead = true, dropSpace
	case "Metaspace":
		scheme, err := steps[0].metaspaceScheme()
		if scheme != "never" {
			d.lead = dropMetaspaces
		}
		return err
	default:
		return fmt.Errorf("decoder [%.200s] is %w", chain, ErrUnsupported)
	}
	return nil
}
