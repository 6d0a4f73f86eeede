package diffusion

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"exoc/engine/diffusion/studio"
	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// Transformer is the part of a model that denoises, and the only one that ranks share. Its first blocks have a stream for the image
// and another for the text. Any later ones have a single stream.
type Transformer struct {
	transformerConfig
	family *family
	source weights.Source
	files  *weights.Checkpoint // or nil
}

// transformerConfig has the keys of its config.json.
type transformerConfig struct {
	Double   int    `json:"num_layers"`
	Single   int    `json:"num_single_layers"`
	Heads    int    `json:"num_attention_heads"`
	HeadSize int    `json:"attention_head_dim"`
	Axes     [3]int `json:"axes_dims_rope"`
	Patch    int    `json:"in_channels"`
	Text     int    `json:"joint_attention_dim"`
	Pooled   int    `json:"pooled_projection_dim"`
	Guided   bool   `json:"guidance_embeds"`

	// These are of later models.
	TimelessReferences bool `json:"zero_cond_t"`
	SecondTime         bool `json:"use_additional_t_cond"`
	Layered            bool `json:"use_layer3d_rope"`
}

// NewTransformer takes a family's name, and a config.json, which may be nil for the released sizes.
func NewTransformer(name string, config []byte, source weights.Source) (*Transformer, error) {
	f, known := families[name]
	if !known {
		return nil, fmt.Errorf("the image model family %.40q is not supported; exoc runs FLUX.1 and Qwen-Image", name)
	}
	t := &Transformer{transformerConfig: f.released, family: f, source: source}
	t.Guided = source.Has("time_text_embed.guidance_embedder.linear_1.weight")
	if config != nil {
		if err := json.Unmarshal(config, &t.transformerConfig); err != nil {
			return nil, fmt.Errorf("the transformer's config.json: %w", err)
		}
	}
	if f.released.Pooled == 0 { // Qwen's config has a size for what it lacks
		t.Pooled, t.Single = 0, 0
	}
	return t, t.check()
}

func (c transformerConfig) check() error {
	const most = 1 << 14
	switch {
	case c.TimelessReferences || c.SecondTime || c.Layered:
		return errors.New("the transformer's zero_cond_t, use_additional_t_cond and use_layer3d_rope are not supported; use Qwen-Image-Edit-2509 or an earlier one")
	case min(c.Double, c.Heads, c.HeadSize, c.Patch, c.Text) < 1 || min(c.Single, c.Pooled) < 0 ||
		max(c.Double+c.Single, c.Heads) > 1<<10 || max(c.Double, c.Single, c.Patch, c.Text, c.Pooled) > most || c.HeadSize > op.MaxHeadSize:
		return fmt.Errorf("the transformer's config has sizes out of range: %+v", c)
	case c.Axes[0]+c.Axes[1]+c.Axes[2] != c.HeadSize || slices.Min(c.Axes[:]) < 0 || (c.Axes[0]|c.Axes[1]|c.Axes[2])%2 != 0 || c.width()%op.StackUnit != 0:
		return fmt.Errorf("the transformer's %d heads of %d do not suit the axes %v, or are no multiple of %d together", c.Heads, c.HeadSize, c.Axes, op.StackUnit)
	}
	return nil
}

func (c transformerConfig) width() int { return c.Heads * c.HeadSize }

// Blocks returns their number.
func (c transformerConfig) Blocks() int { return c.Double + c.Single }

// vectorsBefore returns how many numbers modulate the blocks before one. The final norm's follow those of the last.
func (c transformerConfig) vectorsBefore(block int) int {
	return c.width() * (12*min(block, c.Double) + 3*max(block-c.Double, 0))
}

// streams returns a block's, the image's first, and the module that modulates each.
func (t *Transformer) streams(block int) (streams []nn.Stream, modulations []string) {
	add := func(prefix string, n streamNames) {
		streams, modulations = append(streams, nn.Stream{
			Query: prefix + n.query, Key: prefix + n.key, Value: prefix + n.value, QueryNorm: prefix + n.queryNorm, KeyNorm: prefix + n.keyNorm,
			Out: prefix + n.out, Up: prefix + n.up, Vectors: t.vectorsBefore(block) + 6*t.width()*len(streams),
		}), append(modulations, prefix+n.modulation)
		if n.down != "" {
			streams[len(streams)-1].Down = prefix + n.down
		}
	}
	if block >= t.Double {
		add(fmt.Sprintf("single_transformer_blocks.%d.", block-t.Double), singleStream)
		return streams, modulations
	}
	for _, names := range t.family.streams {
		add(fmt.Sprintf("transformer_blocks.%d.", block), names)
	}
	return streams, modulations
}

// share is one rank's part of the transformer, recorded for a canvas.
type share struct {
	studio.Work
	nn.Joint
	// patches is a shelf of latents on the first stage, and of their velocities on the last.
	patches int
	// These are sections. Each block has its streams' first, and then their second.
	enter, exit int
	blocks      [][2][]int
}

// vectorsOf returns the numbers that modulate a stage.
func (t *Transformer) vectorsOf(s seat) op.Range {
	r := op.Range{Start: t.vectorsBefore(s.blocks.Start), End: t.vectorsBefore(s.blocks.End)}
	if s.last {
		r.End += 2 * t.width()
	}
	return r
}

func (t *Transformer) record(plan Plan, rank int, c canvas) (*share, error) {
	seat, width, rows := plan.seat(rank), t.width(), c.rows()
	r, vectors := nn.Recorder{Graph: nn.NewGraph(t.source, plan.Flat(), rank)}, t.vectorsOf(seat)
	s := &share{patches: r.Shelf(c.pictured() * t.Patch), Joint: nn.Joint{
		Heads: t.Heads, HeadSize: t.HeadSize, Inner: 4 * width,
		Residual: r.Shelf(rows * width), Angles: r.Shelf(rows * t.HeadSize), Modulation: r.Shelf(vectors.Len()),
	}}
	if seat.first {
		s.enter = r.Section()
		in := r.Multiply("residual", r.Fetch("patches", s.patches, t.Patch), op.Norm{}, r.Linear(t.family.imageIn, width, t.Patch))
		r.Emit(op.Stash{In: in, Shelf: s.Residual})
	}
	var cache nn.JointCache
	for block := seat.blocks.Start; block < seat.blocks.End; block++ {
		streams, _ := t.streams(block)
		if block == seat.blocks.Start || c.Banded != 0 { // a band needs the others' keys of the step before
			cache = s.NewCache(r, streams[0])
		}
		var sections [2][]int
		for _, stream := range streams {
			stream.Vectors -= vectors.Start
			sections[0], sections[1] = append(sections[0], s.Remember(r, stream, cache)), append(sections[1], s.Attend(r, stream, cache))
		}
		s.blocks = append(s.blocks, sections)
	}
	if final := vectors.Len() - 2*width; seat.answers {
		s.exit = r.Section()
		x := s.Modulated(r, r.Fetch("residual", s.Residual, width), s.Vector(final, 0), s.Vector(final, 1))
		r.Emit(op.Stash{In: r.Multiply("patches", x, op.Norm{}, r.Linear("proj_out", t.Patch, width)), Shelf: s.patches})
	}
	program, err := r.Program()
	s.Work = studio.Work{Name: "transformer", Program: program, Positions: rows, Pages: c.pages() * cmp.Or(int(c.Banded)*plan.turns(c), 1)}
	return s, err
}
