package diffusion

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"io/fs"
	"slices"
	"strings"

	"exoc/engine/diffusion/encoder"
	"exoc/engine/diffusion/vae"
	"exoc/engine/internal/modeldir"
	"exoc/engine/nn"
	"exoc/engine/weights"
)

// IsModel reports whether a path is an image model's folder, perhaps of a kind that is not supported.
// The file system is one from hub.Browse, or nil for this machine's.
func IsModel(remote fs.FS, path string) bool {
	return modeldir.HoldsImageModel((&folder{remote: remote, path: path}).sub("."), ".")
}

// Describe reads only headers and configs, and refuses most of what Open would.
func Describe(remote fs.FS, path string) (Description, error) {
	f := &folder{remote: remote, path: path}
	defer f.close()
	m, err := f.outline(weights.Rounding{})
	if err != nil {
		return Description{}, err
	}
	return m.Description, nil
}

// Open opens a model's folder, in the layout of diffusers or of mflux. The autoencoder is never rounded.
func Open(path string, r weights.Rounding) (*Model, error) { return (&folder{path: path}).open(r) }

// Survey is Open for a model that is only to be recorded and sized. Of its weights it reads the headers.
func Survey(remote fs.FS, path string, r weights.Rounding) (*Model, error) {
	return (&folder{remote: remote, path: path, onlyHeaders: true}).open(r)
}

// OpenTransformer is for the ranks that follow. Of the shards that are not among their Files they need only heads.
func OpenTransformer(path string, r weights.Rounding) (*Transformer, error) {
	f := &folder{path: path}
	t, err := f.transformer(r)
	if err != nil {
		_ = f.close() // nothing was written
		return nil, err
	}
	return t, nil
}

// Close closes the files of one that was opened alone.
func (t *Transformer) Close() error {
	if t.files == nil {
		return nil
	}
	return t.files.Close()
}

// BytesRead is as a Model's.
func (t *Transformer) BytesRead() int64 {
	if t.files == nil {
		return 0
	}
	return t.files.BytesRead()
}

// Files returns the weight files that a rank other than 0 reads, by their paths in the model's folder.
func (t *Transformer) Files(plan Plan, rank int) ([]string, error) {
	touched := t.files.Watch()
	touched()
	_, err := t.record(plan, rank, smallestCanvas)
	names := touched()
	for i, name := range names {
		names[i] = modeldir.Transformer + "/" + name
	}
	return names, err
}

var smallestCanvas = canvas{Grids: [1 + MaxInputs]grid{{1, 1}}, Texts: [2]int32{1}}

func (f *folder) transformer(r weights.Rounding) (*Transformer, error) {
	c, err := f.component(modeldir.Transformer)
	if err != nil {
		return nil, err
	}
	name, err := familyOf(c)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.path, err)
	}
	t, err := NewTransformer(name, c.Config, weights.Quantize(c, r))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.path, err)
	}
	t.files = c
	return t, nil
}

// outline opens all components, and returns a model that lacks only its encoder.
func (f *folder) outline(r weights.Rounding) (*Model, error) {
	if !IsModel(f.remote, f.path) {
		return nil, fmt.Errorf("%s is not an image model's folder; %s", f.path, useWhole)
	}
	index, err := f.document(modeldir.PipelineFile)
	if err != nil {
		return nil, err
	}
	kind, err := pipelineOf(index)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.path, err)
	}
	t, err := f.transformer(r)
	if err != nil {
		return nil, err
	}
	others := []string{modeldir.Autoencoder, modeldir.Encoder, modeldir.Encoder2}
	if t.family == families[Qwen] {
		others = others[:2]
	}
	for _, name := range others {
		if _, err := f.component(name); err != nil {
			return nil, err
		}
	}
	scheduler, err := f.document(modeldir.SchedulerFile)
	if err != nil {
		return nil, err
	}
	m, err := f.assemble(t, kind, scheduler)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.path, err)
	}
	return m, nil
}

func (f *folder) assemble(t *Transformer, kind pipeline, scheduler []byte) (*Model, error) {
	kind = cmp.Or(kind, pipelineNamed(f.path, t.family))
	switch {
	case families[kind.family] != t.family:
		return nil, fmt.Errorf("its %s and its transformer are not of one model", modeldir.PipelineFile)
	case kind.family == Qwen && kind.inputs > 0 && !f.parts[modeldir.Encoder].Has("visual.patch_embed.proj.weight"):
		return nil, errors.New("its text encoder was saved without the vision tower that edits need; use the unquantized model, and have exoc quantize it")
	}
	a, err := vae.Open(f.parts[modeldir.Autoencoder], f.parts[modeldir.Autoencoder].Config)
	if err != nil {
		return nil, err
	}
	return newModel(t, a, kind.inputs, scheduler)
}

func (f *folder) open(r weights.Rounding) (*Model, error) {
	m, err := f.outline(r)
	if err == nil {
		if err = f.complete(m, r); err != nil {
			err = fmt.Errorf("%s: %w", f.path, err)
		}
	}
	if err != nil {
		_ = f.close() // nothing was written
		return nil, err
	}
	m.files = f
	return m, nil
}

func (f *folder) complete(m *Model, r weights.Rounding) error {
	var rounded []*weights.Checkpoint
	part := func(name string) encoder.Part {
		c := f.parts[name]
		rounded = append(rounded, c)
		return encoder.Part{Source: weights.Quantize(c, r), Config: c.Config}
	}
	e, err := f.encoder(m, part)
	if err != nil {
		return err
	} else if err := cmp.Or(m.setEncoder(e), m.Transformer.files.CheckRounding(r, rounded...)); err != nil {
		return err
	}
	// Recording asks for every tensor.
	if _, err := m.Works(Plan{nn.TensorPlan(m.Transformer.Blocks(), []float64{1})}, 0, image.Pt(m.Unit, m.Unit)); err != nil {
		return err
	}
	for _, name := range []string{modeldir.Transformer, modeldir.Encoder, modeldir.Encoder2, modeldir.Autoencoder} {
		if c := f.parts[name]; c != nil {
			if unused := slices.DeleteFunc(c.Unused(), m.spares); len(unused) > 0 {
				return fmt.Errorf("its %s has %d tensors that exoc would not use, such as %q; its weights and its config are not of one model, or it is a variant that is not supported",
					name, len(unused), unused[0])
			}
		}
	}
	return nil
}

// spares reports whether a tensor is for videos, or for edits in a model that makes none.
func (m *Model) spares(name string) bool {
	has := func(text string) bool { return strings.Contains("."+name, text) }
	forEdits := has(".visual.") || has(".quant_conv.") || has(".encoder.down_blocks.") || has(".encoder.mid_block.") || has(".encoder.conv_") || has(".encoder.norm_out.")
	return has(".time_conv.") || m.Inputs == 0 && forEdits
}

func (f *folder) encoder(m *Model, part func(name string) encoder.Part) (encoder.Encoder, error) {
	if m.Family == Qwen {
		processor, err := f.document(modeldir.ProcessorFile)
		if err != nil {
			return nil, err
		}
		return encoder.OpenQwen(part(modeldir.Encoder), f.sub(modeldir.Tokenizer), processor, m.Inputs)
	}
	config, err := f.document(modeldir.Tokenizer2 + "/tokenizer_config.json")
	if err != nil {
		return nil, err
	}
	return encoder.OpenFlux(part(modeldir.Encoder), part(modeldir.Encoder2), f.sub(modeldir.Tokenizer), f.sub(modeldir.Tokenizer2), textRows(m.Transformer.Guided, config))
}
