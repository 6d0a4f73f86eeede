package encoder

import (
	"cmp"
	"context"
	"image"
	"io/fs"

	"exoc/engine/diffusion/studio"
)

// flux has T5's states, and CLIP's vector.
type flux struct {
	clip clip
	t5   t5
}

// OpenFlux takes the folders of both tokenizers, and the rows to which T5 pads a prompt.
func OpenFlux(clipPart, t5Part Part, clipTokenizer, t5Tokenizer fs.FS, rows int) (Encoder, error) {
	f := &flux{t5: t5{rows: rows}}
	if err := cmp.Or(f.clip.open(clipPart, clipTokenizer), f.t5.open(t5Part, t5Tokenizer)); err != nil {
		return nil, err
	}
	return f, nil
}

func (f *flux) Check(prompt string) error {
	_, err := f.t5.tokens(prompt)
	return err
}

func (f *flux) Encode(ctx context.Context, s *studio.Studio, prompts []string, _ []*image.RGBA) (all []Encoding, err error) {
	all = make([]Encoding, len(prompts))
	for i, prompt := range prompts {
		if all[i].States, err = f.t5.encode(ctx, s, prompt); err != nil {
			return nil, err
		} else if all[i].Pooled, err = f.clip.encode(ctx, s, prompt); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func (f *flux) Works([]image.Point) ([]studio.Work, error) {
	clip, _ := f.clip.record(f.clip.positions)
	return worksOf(f.t5.record(), clip)
}

func (f *flux) Sizes() (width, rows, pooled int) { return f.t5.width, f.t5.rows, f.clip.width }
