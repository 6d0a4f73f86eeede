package encoder

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"exoc/engine/diffusion/studio"
	"exoc/engine/nn"
	"exoc/engine/op"
)

// stack is an encoder's layers. Each adds attention and then an MLP, both behind a norm.
type stack struct {
	Part
	name                                  string
	layers, width, inner, heads, headSize int
	kvHeads                               int // or 0 for as many
	epsilon                               float32
	activation                            op.Activation
	modules                               modules
	whole                                 []int // see pass
	// With centred, the norms are LayerNorms. With unscaled, scores are not divided by the root of headSize.
	causal, centred, unscaled, rotary bool
}

// modules has the format of a layer's name, and the names within it. With no key, the query's module has all three. There may be no gate.
type modules struct{ layer, attentionNorm, query, key, value, out, mlpNorm, gate, up, down string }

// check takes any other sizes of the encoder too.
func (s *stack) check(sizes ...int) error {
	const mostLayers, largest = 1 << 10, 1 << 20
	s.kvHeads, s.headSize = cmp.Or(s.kvHeads, s.heads), cmp.Or(s.headSize, s.width/max(s.heads, 1))
	sizes = append(sizes, s.layers, s.width, s.inner, s.heads, s.kvHeads, s.headSize)
	if slices.Min(sizes) < 1 || slices.Max(sizes) > largest || s.layers > mostLayers || s.heads%s.kvHeads != 0 || !(s.epsilon > 0) {
		return fmt.Errorf("the sizes of the %s make no sense; check its config", s.name)
	}
	return nil
}

// checkTokens takes the sizes of a tokenizer and of its embedding.
func (s *stack) checkTokens(tokens, rows int) error {
	if tokens > rows {
		return fmt.Errorf("the %s knows %d tokens, but its tokenizer has %d; they are not of one model", s.name, rows, tokens)
	}
	return nil
}

// pass is a stack's program for some sequences, which lie end to end.
type pass struct {
	nn.Recorder
	*stack
	// With windows, rows attend within those, but in the layers that are whole.
	sequences, windows []studio.Sequence
	rows               int
	// These are shelves. Rows enter and leave by the first, and the last has the LayerNorms' numbers.
	residual, angles, norms int
	numbers                 []float32
	// Each layer has a section that caches keys and values, and one that does the rest.
	sections [][2]int
	last     int // the section of the last norm
}

// begin starts a pass. What is recorded next is section 0, which fills the residual.
func (s *stack) begin(lengths ...int) *pass {
	p := &pass{Recorder: nn.NewRecorder(s.Source), stack: s, sequences: sequencesOf(lengths)}
	p.rows = p.sequences[len(lengths)-1].Rows.End
	p.residual = p.Shelf(p.rows * s.width)
	if s.rotary {
		p.angles = p.Shelf(p.rows * s.headSize)
	}
	if s.centred {
		p.norms = p.Shelf(2 * (3*s.layers + 1) * s.width) // attention's is in both sections
	}
	return p
}

func sequencesOf(lengths []int) (all []studio.Sequence) {
	row := 0
	for _, length := range lengths {
		all = append(all, studio.Sequence{Rows: op.Range{End: length}.Plus(row), FirstPage: pagesOf(all)})
		row += length
	}
	return all
}

func pagesOf(sequences []studio.Sequence) int {
	if len(sequences) == 0 {
		return 0
	}
	last := sequences[len(sequences)-1]
	return last.FirstPage + op.CeilDiv(last.Rows.Len(), op.PageSize)
}

func (p *pass) fetch() op.Value  { return p.Fetch("residual", p.residual, p.width) }
func (p *pass) stash(x op.Value) { p.Emit(op.Stash{In: x, Shelf: p.residual}) }

// embed records a look-up of the tokens in a table of so many rows.
func (p *pass) embed(module string, rows int) op.Value {
	out := p.Value("embedded", p.width)
	p.Emit(op.Embed{Table: p.Linear(module, rows, p.width).Weight, Out: out})
	return out
}

// normed returns x behind a module's norm: what is recorded, and what is left to the next op.
func (p *pass) normed(module string, x op.Value) (op.Value, op.Norm) {
	norm := p.Norm(module, p.width, p.epsilon)
	if !p.centred {
		return x, norm
	}
	keep := func(numbers []float32) op.Vector {
		p.numbers = append(p.numbers, numbers...)
		return op.Vector{Shelf: p.norms, Offset: len(p.numbers) - p.width, Len: p.width}
	}
	out := p.Value("normed", p.width)
	p.Emit(op.Modulate{In: x, Epsilon: p.epsilon, Scale: keep(norm.Weight), Shift: keep(p.Vector(module+".bias", p.width)), Out: out})
	return out, op.Norm{}
}

// projections returns a layer's for queries, keys and values.
func (p *pass) projections(layer string) (all []op.Linear) {
	m, rows := p.modules, p.heads*p.headSize
	if m.key != "" {
		kv := p.kvHeads * p.headSize
		return []op.Linear{p.Linear(layer+m.query, rows, p.width), p.Linear(layer+m.key, kv, p.width), p.Linear(layer+m.value, kv, p.width)}
	}
	fused, bias := p.Linear(layer+m.query, 3*rows, p.width).Weight, p.Vector(layer+m.query+".bias", 3*rows)
	for i := range 3 {
		fused.Rows = op.Range{End: rows}.Plus(i * rows)
		all = append(all, op.Linear{Weight: fused, Bias: bias[i*rows:][:rows]})
	}
	return all
}

// addLayers records them all, and then a last norm.
func (p *pass) addLayers(nudges []float32, lastNorm string) {
	m, cache := p.modules, p.Cache(op.Heads{Queries: p.heads, Group: p.heads / p.kvHeads, Size: p.headSize})
	for i := range p.layers {
		layer := fmt.Sprintf(m.layer, i)
		open := func(linears ...op.Linear) (section int, x op.Value, rotate op.Rotate) {
			section, x = p.Section(), p.fetch()
			in, norm := p.normed(layer+m.attentionNorm, x)
			rotate = op.Rotate{QKV: p.Multiply("qkv", in, norm, linears...), Angles: p.Value("angles", 0), Cache: cache, Scale: 1}
			if p.rotary {
				rotate.Angles = p.Fetch("angles", p.angles, p.headSize)
			}
			return section, x, rotate
		}
		qkv := p.projections(layer)
		first, _, rotate := open(qkv[1:]...)
		rotate.NoQueries = true
		p.Emit(rotate)

		second, x, rotate := open(qkv[0])
		rotate.NoKeys = true
		if !p.unscaled {
			rotate.Scale = float32(1 / math.Sqrt(float64(p.headSize)))
		}
		attend := op.Attend{QKV: rotate.QKV, Cache: cache, Ahead: !p.causal, Nudges: nudges, Out: p.Value("attended", rotate.QKV.Width)}
		p.Emit(rotate, attend)
		p.add(x, layer+m.out, attend.Out)
		p.add(x, layer+m.down, p.activated(layer, x))
		p.stash(x)
		p.sections = append(p.sections, [2]int{first, second})
	}
	p.last = p.Section()
	x, norm := p.normed(lastNorm, p.fetch())
	p.Emit(op.Normalize{In: x, Norm: norm, Scale: 1, Out: x})
	p.stash(x)
}

func (p *pass) add(x op.Value, module string, in op.Value) {
	p.Emit(op.Product{In: in, Linears: []op.Linear{p.Linear(module, p.width, in.Width)}, Finish: op.Add, Out: x})
}

// activated records the first half of an MLP.
func (p *pass) activated(layer string, x op.Value) op.Value {
	in, norm := p.normed(layer+p.modules.mlpNorm, x)
	up, inner := p.Linear(layer+p.modules.up, p.inner, p.width), p.Value("inner", p.inner)
	if p.modules.gate == "" {
		p.Emit(op.Product{In: in, Norm: norm, Linears: []op.Linear{up}, Out: inner}, op.Gate{Value: inner, Activation: p.activation})
		return inner
	}
	gate := p.Linear(layer+p.modules.gate, p.inner, p.width)
	p.Emit(op.Product{In: in, Norm: norm, Linears: []op.Linear{gate, up}, Finish: op.Gated, Activation: p.activation, Out: inner})
	return inner
}
