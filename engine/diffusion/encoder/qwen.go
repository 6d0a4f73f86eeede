package encoder

import (
	"cmp"
	"context"
	"fmt"
	"image"
	"io/fs"
	"slices"

	"exoc/engine/diffusion/studio"
	"exoc/engine/nn"
	"exoc/engine/token"
)

// The chat around a prompt, as the models were trained with it.
const (
	describeTask = "Describe the image by detailing the color, shape, size, texture, quantity, text, spatial relationships of the objects and background:"
	editTask     = "Describe the key features of the input image (color, shape, size, texture, objects, background), " +
		"then explain how the user's text instruction should alter or modify the image. " +
		"Generate a new image that meets the user's requirements while maintaining consistency with the original input where appropriate."
	chatStart = "<|im_start|>system\n%s<|im_end|>\n<|im_start|>user\n"
	chatEnd   = "<|im_end|>\n<|im_start|>assistant\n"
)

// qwenRows is the most that a prompt may take beside its pictures.
const qwenRows = 1024

// qwen is Qwen2.5-VL without its head.
type qwen struct {
	stack
	tokenizer   *token.Tokenizer
	vocabulary  int
	frequencies []float32
	axes        []int  // of each pair of channels: time, row or column
	start       string // of the chat
	dropped     int    // its rows
	tower       *tower // or nil
	numbered    bool   // the pictures are
}

type qwenRope struct {
	Theta    float64 `json:"rope_theta"`
	Sections [3]int  `json:"mrope_section"`
}

// OpenQwen takes the tokenizer's folder, the preprocessor's config or nil, and the most pictures that the model edits.
func OpenQwen(part Part, tokenizer fs.FS, processor []byte, inputs int) (_ Encoder, err error) {
	// What describes the text model has moved between versions of transformers.
	rope := &qwenRope{1e6, [3]int{16, 24, 24}}
	config := struct {
		Layers     int       `json:"num_hidden_layers"`
		Width      int       `json:"hidden_size"`
		Inner      int       `json:"intermediate_size"`
		Heads      int       `json:"num_attention_heads"`
		KVHeads    int       `json:"num_key_value_heads"`
		Vocabulary int       `json:"vocab_size"`
		Epsilon    float32   `json:"rms_norm_eps"`
		Activation string    `json:"hidden_act"`
		Theta      *float64  `json:"rope_theta"`
		Scaling    *qwenRope `json:"rope_scaling"`
		Rope       *qwenRope `json:"rope_parameters"`
	}{28, 3584, 18944, 28, 4, 152064, 1e-6, "silu", &rope.Theta, rope, rope}
	const name = "text encoder"
	if err := readConfig(name, part.Config, &config, &struct {
		Text any `json:"text_config"`
	}{&config}); err != nil {
		return nil, err
	} else if err := only(name, "hidden_act", config.Activation, "silu"); err != nil {
		return nil, err
	}
	q := &qwen{vocabulary: config.Vocabulary, start: fmt.Sprintf(chatStart, describeTask), numbered: inputs > 1, stack: stack{
		Part: part, name: name, layers: config.Layers, width: config.Width, inner: config.Inner, heads: config.Heads, kvHeads: config.KVHeads,
		epsilon: config.Epsilon, causal: true, rotary: true,
		modules: modules{
			"model.layers.%d.", "input_layernorm", "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj",
			"post_attention_layernorm", "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj",
		},
	}}
	if q.tokenizer, err = token.OpenQwen2(tokenizer); err != nil {
		return nil, fmt.Errorf("the tokenizer: %w", err)
	} else if err := cmp.Or(q.check(append(rope.Sections[:], q.vocabulary)...), q.checkTokens(q.tokenizer.Size(), q.vocabulary)); err != nil {
		return nil, err
	} else if q.frequencies, err = frequencies(rope.Theta, q.headSize); err != nil {
		return nil, err
	}
	for axis, pairs := range rope.Sections {
		q.axes = append(q.axes, slices.Repeat([]int{axis}, pairs)...)
	}
	if 2*len(q.axes) != q.headSize {
		return nil, fmt.Errorf("the %s's mrope_section %v does not fit heads of %d; check its config", name, rope.Sections, q.headSize)
	}
	marks := []string{"<|im_start|>", "<|im_end|>"}
	if inputs > 0 {
		q.start, marks = fmt.Sprintf(chatStart, editTask), append(marks, visionStart, visionEnd)
		if q.tower, err = openTower(part, processor, q.width); err != nil {
			return nil, err
		}
	}
	for _, mark := range marks {
		if _, ok := q.tokenizer.ID(mark); !ok {
			return nil, fmt.Errorf("the tokenizer has no %s; download its files again", mark)
		}
	}
	start, err := q.tokenizer.Encode(q.start)
	q.dropped = len(start)
	return q, err
}

const visionStart, visionEnd = "<|vision_start|>", "<|vision_end|>"

func frequencies(theta float64, size int) ([]float32, error) {
	rope, err := nn.RopeConfig{Theta: theta}.Rope(size)
	if err != nil {
		return nil, err
	}
	return rope.Frequencies, nil
}

// chat is a prompt in its template.
type chat struct {
	tokens    []int32
	positions [][3]int
	pictures  []int // the first row of each
}

// chat takes each picture's columns and rows. Those go by their place, so no token of a prompt can stand for them.
func (q *qwen) chat(prompt string, grids []image.Point) (c chat, err error) {
	next, text := 0, q.start
	add := func(text string) {
		tokens, failed := q.tokenizer.Encode(text)
		c.tokens, err = append(c.tokens, tokens...), cmp.Or(err, failed)
		for range tokens {
			c.positions, next = append(c.positions, [3]int{next, next, next}), next+1
		}
	}
	for i, grid := range grids {
		if q.numbered {
			text += fmt.Sprintf("Picture %d: ", i+1)
		}
		add(text + visionStart)
		c.pictures = append(c.pictures, len(c.tokens))
		for row := range grid.X * grid.Y {
			c.tokens, c.positions = append(c.tokens, 0), append(c.positions, [3]int{next, next + row/grid.X, next + row%grid.X})
		}
		next, text = next+max(grid.X, grid.Y), visionEnd
	}
	add(text + prompt + chatEnd)
	return c, err
}

func (q *qwen) Check(prompt string) error {
	if _, err := q.tokenizer.Encode(prompt); err != nil { // so that it names the prompt's own offsets
		return err
	}
	c, err := q.chat(prompt, nil)
	return cmp.Or(err, tooLong(len(c.tokens)-q.dropped, qwenRows))
}

func (q *qwen) record(lengths ...int) *pass {
	p := q.begin(lengths...)
	p.stash(p.embed("model.embed_tokens", q.vocabulary))
	p.addLayers(nil, "model.norm")
	return p
}

func (q *qwen) Encode(ctx context.Context, s *studio.Studio, prompts []string, pictures []*image.RGBA) (all []Encoding, err error) {
	var seen [][]float32
	var grids []image.Point
	for _, picture := range pictures {
		rows, err := q.tower.see(ctx, s, picture)
		if err != nil {
			return nil, err
		}
		seen, grids = append(seen, rows), append(grids, q.tower.grid(picture.Rect.Size()))
	}
	chats, tokens, lengths := make([]chat, len(prompts)), make([][]int32, len(prompts)), make([]int, len(prompts))
	var angles []float32
	for i, prompt := range prompts {
		chats[i], err = q.chat(prompt, grids)
		if err := cmp.Or(q.Check(prompt), err); err != nil {
			return nil, err
		}
		tokens[i], lengths[i] = chats[i].tokens, len(chats[i].tokens)
		for _, position := range chats[i].positions {
			angles = appendAngles(angles, q.frequencies, func(pair int) int { return position[q.axes[pair]] })
		}
	}
	p := q.record(lengths...)
	t, err := p.start(ctx, s)
	if err != nil {
		return nil, err
	}
	t.Write(p.angles, 0, angles)
	p.feed(t, 0, tokens...)
	for i, c := range chats {
		for j, row := range c.pictures {
			t.Write(p.residual, (p.sequences[i].Rows.Start+row)*q.width, seen[j])
		}
	}
	p.run(t)
	for i := range chats {
		all = append(all, Encoding{States: p.read(t, i, q.dropped)})
	}
	return all, t.Close()
}

// Works counts a negative prompt too.
func (q *qwen) Works(pictures []image.Point) ([]studio.Work, error) {
	var passes []*pass
	var grids []image.Point
	for _, size := range pictures {
		grids = append(grids, q.tower.grid(size))
		passes = append(passes, q.tower.record(q.tower.grid(size)).pass)
	}
	full, _ := q.chat("", grids) // all of it is UTF-8
	bare, _ := q.chat("", nil)
	rows := q.dropped + qwenRows + len(full.tokens) - len(bare.tokens)
	return worksOf(append(passes, q.record(rows, rows))...)
}

func (q *qwen) Sizes() (width, rows, pooled int) { return q.width, qwenRows, 0 }
