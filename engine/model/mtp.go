package model

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// ErrNoMTP means that a checkpoint has no layer that predicts further tokens.
var ErrNoMTP = errors.New("it has no MTP layer")

// RecordMTP returns the program of the first layer for multi-token prediction, which is in own, between the ends of the model in
// source. It receives a hidden state for each row, and sends its own for each draw. Both are as the last of Taps.
func (m *Model) RecordMTP(source, own weights.Source) (*op.Program, error) {
	f, module := families[m.Type], "model.layers."+strconv.Itoa(m.Layers)
	has := func(part string) bool { return own.Has(module + part + ".weight") }
	if f.mtpLayer == "" || !has(".enorm") && !has(".hnorm") && !has(".eh_proj") {
		return nil, ErrNoMTP
	}
	// Few configs describe the layer. It is like the last of its kind, but for its MLP.
	c, like := m.Config, m.Layers-1
	for like > 0 && c.full(like) != (f.mtpLayer == "full_attention") {
		like--
	}
	mlp := "dense"
	if has(".mlp.gate") {
		mlp = "sparse"
	}
	c.LayerTypes, c.MLPTypes, c.Limits, c.SharedLimits = slices.Repeat([]string{f.mtpLayer}, like+1), slices.Repeat([]string{mlp}, like+1), nil, nil
	c.IndexerTypes = nil
	l := f.layer(&c, like)
	if err := l.check(c.Hidden); err != nil {
		return nil, fmt.Errorf("the MTP layer: %w", err)
	}

	tensors := sources(func(name string) weights.Source {
		if strings.HasPrefix(name, "model.layers.") {
			return own
		}
		return source
	})
	g := nn.NewGraph(tensors, nn.TensorPlan(1, []float64{1}), 0)
	ends := m.ends(g)
	ends.Norm, ends.Blend = module+".shared_head.norm", module+".hc_head"
	if f.mtpHead {
		ends.Head = module + ".lm_head"
	}
	state := g.Received(m.Residual())
	x := g.RMSNorm(module+".enorm", ends.Embed(g, "embedding"), m.Epsilon)
	if m.Residual() > m.Hidden {
		x = g.FuseStreams(module+".hnorm", module+".h_proj", module+".e_proj", state, x, m.Epsilon)
	} else {
		x = g.Fuse(module+".eh_proj", x, g.RMSNorm(module+".hnorm", state, m.Epsilon))
	}
	x = f.recorder()(g, &c, l, module, x)
	if f.mtpBare {
		g.Tap(x)
	} else {
		g.Tap(g.RMSNorm(ends.Norm, x, m.Epsilon))
	}
	ends.Out(g, x)
	return g.Program()
}

// Alike reports whether a config.json is that of some form of this model, such as one that still has its MTP layer.
func (m *Model) Alike(config []byte) bool {
	other, err := FromJSON(config)
	return err == nil && other.Hidden == m.Hidden && other.Layers == m.Layers && other.Vocabulary == m.Vocabulary
}
