// Package model has the model families. Each is one short file that says what differs,
// and knows nothing of files, devices or ranks.
package model

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// Model is a checked config, ready to be recorded.
type Model struct {
	Config
	// Tokens is how many rows of the vocabulary stand for tokens. It starts as all of them.
	Tokens int
	// Headless is set, by recording, if the checkpoint has no head. Its logits then mean nothing.
	Headless bool
	// Taps are the layers whose outputs go to a drafter, in order, with -1 for the embedding. Those of the model's last layer are
	// normed, as for the head, unless the family's MTP layer takes them bare.
	Taps   []int
	bare   bool // the checkpoint is an embedding model's, and needs no head
	layers []layer
}

// New checks a config, and fills in what follows from its other keys.
func New(c Config) (*Model, error) {
	f, known := families[c.Type]
	if !known {
		return nil, unknownFamily(c.Type)
	}
	c.KVHeads, c.HeadSize = cmp.Or(c.KVHeads, c.Heads), cmp.Or(c.HeadSize, c.Turned, c.Hidden/max(c.Heads, 1))
	c.Rope.Trained, c.WindowRope.Trained = cmp.Or(c.Rope.Trained, float64(c.Context)), cmp.Or(c.WindowRope.Trained, float64(c.Context))
	if err := c.check(f); err != nil {
		return nil, err
	}
	if c.Rope.Kind() == "yarn" {
		c.Rope.Factor = cmp.Or(c.Rope.Factor, float64(c.Context)/c.Rope.Trained)
		// Qwen's way to lengthen the context is to add YaRN and leave the stated context alone.
		c.Context = max(c.Context, int(min(c.Rope.Trained*c.Rope.Factor, maxContext)))
	}
	m := &Model{Config: c, Tokens: c.Vocabulary}
	for i := range c.Layers {
		l := f.layer(&c, i)
		if err := l.check(c.Hidden); err != nil {
			return nil, err
		}
		m.layers = append(m.layers, l)
	}
	return m, nil
}

// KeepLayers leaves n layers, for timing with made-up weights. They start after any unusual ones that open a model of experts.
func (m *Model) KeepLayers(n int) error {
	if n < 1 || n > m.Layers {
		return fmt.Errorf("cannot keep %d layers; choose from 1 to the model's %d", n, m.Layers)
	}
	first := slices.IndexFunc(m.layers, func(l layer) bool {
		e, sparse := l.mlp.(nn.Experts)
		return sparse && e.Listed == 0 && crossing(m.Hidden, []layer{l}) == nil
	})
	m.layers, m.Layers = m.layers[min(max(first, 0), m.Layers-n):][:n], n
	return nil
}

// Residual returns the width of what passes from layer to layer.
func (m *Model) Residual() int { return m.streams().Width(m.Hidden) }

// Pools reports whether any layer pools its positions.
func (m *Model) Pools() bool {
	return slices.ContainsFunc(m.layers, func(l layer) bool { a, _ := l.mixer.(nn.CompressedAttention); return a.Ratio > 0 })
}

// Open reads the config of a checkpoint, and checks that it explains every tensor.
func Open(c *weights.Checkpoint) (m *Model, err error) {
	if c.Metadata != nil {
		m, err = fromGGUF(c)
	} else {
		m, err = FromJSON(c.Config)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.Path, err)
	}
	m.bare = c.Bare()
	if _, err := m.Record(c, nn.TensorPlan(m.Layers, []float64{1}), 0); err != nil {
		return nil, err
	}
	if unused := c.Unused(); len(unused) > 0 {
		return nil, fmt.Errorf("%s has the tensor %q, which a %s model of its config has no use for; its weights and its config are not of one model",
			c.Path, unused[0], m.Type)
	}
	return m, nil
}

// Record returns the program of one rank of a plan.
func (m *Model) Record(source weights.Source, plan nn.Plan, rank int) (*op.Program, error) {
	if err := plan.Check(m.Layers); err != nil {
		return nil, err
	}
	g, f := nn.NewGraph(source, plan, rank), families[m.Type]
	ends := m.ends(g)
	g.Entering, g.Leaving = crossing(m.Hidden, m.layers[g.StageLayers().Start:]), crossing(m.Hidden, m.layers[g.StageLayers().End:])
	for len(m.Taps) == 0 && g.Trailing < m.Layers && !m.layers[m.Layers-1-g.Trailing].caches() {
		g.Trailing++
	}
	x := ends.In(g)
	g.KeepsRows = slices.Contains(m.Taps, m.Layers-1)
	if slices.Contains(m.Taps, -1) && rank == 0 {
		g.Tap(x)
	}
	for i, module := range g.Layers("model.layers") {
		x = f.recorder()(g, &m.Config, m.layers[i], module, x)
		if i == m.Layers-1 && g.KeepsRows && !f.mtpBare {
			g.Tap(g.RMSNorm(ends.Norm, x, ends.Epsilon))
		} else if slices.Contains(m.Taps, i) {
			g.Tap(x)
		}
	}
	ends.Out(g, x)
	return g.Program()
}

func (m *Model) ends(g *nn.Graph) nn.Ends {
	f := families[m.Type]
	ends := nn.Ends{
		Embedding: "model.embed_tokens", Norm: "model.norm", Head: "lm_head",
		Width: m.Hidden, Rows: m.Vocabulary, Tokens: m.Tokens, Epsilon: m.Epsilon, Cap: m.LogitCap, Streams: m.streams(), Blend: "model.hc_head",
	}
	// A head that is there wins, as in transformers.
	if tied := *cmp.Or(m.Tied, &f.ties); !g.Has("lm_head.weight") && (tied || m.bare) {
		ends.Head, m.Headless = ends.Embedding, !tied
	}
	if f.scalesEmbedding {
		ends.Scale = float32(math.Sqrt(float64(m.Hidden)))
	}
	return ends
}
