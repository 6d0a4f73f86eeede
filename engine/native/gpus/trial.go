package gpus

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"exoc/csrc/gpu"
	"exoc/engine/op"
)

// Trial is a small program that runs the very kernels that one of a model's ops does.
type Trial struct {
	Op      string      // one of the keys of builders
	Formats []op.Format `json:",omitempty"`
	Normed  bool        `json:",omitempty"`
	Finish  op.Finish   `json:",omitempty"`
	Heads   op.Heads    `json:",omitzero"`
	Sizes   []int       `json:",omitempty"` // that other ops' kernels go by, in the order of trialOf
	Dealt   int         `json:",omitempty"` // among how many ranks its cache is
	Ratio   int         `json:",omitempty"` // of its cache
	Block   int         `json:",omitempty"` // of its picks
	Options []string    `json:",omitempty"` // those of its op that are on, as in trialOf
	KV      op.Float    `json:",omitempty"`
}

func (t Trial) has(option string) bool { return slices.Contains(t.Options, option) }

// those returns the options that are on.
func those(options map[string]bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(options)), func(name string) bool { return !options[name] })
}

func (t Trial) String() string {
	words := []string{t.Op}
	for _, f := range t.Formats {
		words = append(words, f.Name())
	}
	for _, size := range t.Sizes {
		words = append(words, strconv.Itoa(size))
	}
	if t.Op == "product" || t.Op == "experts in" {
		words = append(words, map[bool]string{true: "normed", false: "plain"}[t.Normed])
	}
	if t.Op == "product" {
		words = append(words, [...]string{"store", "add", "gated", "squared"}[t.Finish])
	}
	if t.Op == "attention" {
		words = append(words, fmt.Sprintf("%dx%d", t.Heads.Group, t.Heads.Size))
	}
	if t.Heads.Gates > 0 {
		words = append(words, "gated")
	}
	words = slices.Concat(words, t.Options, those(map[string]bool{
		fmt.Sprint("block-", t.Block): t.Block > 0, fmt.Sprint("dealt-", t.Dealt): t.Dealt > 0, fmt.Sprint("ratio-", t.Ratio): t.Ratio > 0,
	}))
	if t.KV == op.F32 && (t.multiplies() || t.attends()) {
		words = append(words, "kv-f32")
	}
	if t.KV == op.Q8 && t.attends() {
		words = append(words, "kv-q8")
	}
	return strings.Join(words, " ")
}

func (t Trial) multiplies() bool { return len(t.Formats) > 0 && t.Op != "embed" }
func (t Trial) attends() bool    { return strings.HasSuffix(t.Op, "attention") || t.Op == "pick" }

// uses keeps the features that can change a trial's result.
func (t Trial) uses(f gpu.Features) gpu.Features {
	tiles := f.Tiles && t.KV != op.F32
	return gpu.Features{
		Tiles: tiles && (t.multiplies() || t.attends()), TensorOps: tiles && f.TensorOps && t.multiplies(), Fence: f.Fence && t.Op == "sum",
	}
}

// trialOf returns an op's trial, but for its formats. It is empty if the trials of the op's neighbours run it.
func trialOf(p *op.Program, o op.Op) Trial {
	switch o := o.(type) {
	case op.Embed:
		return Trial{Op: "embed"}
	case op.Product:
		return Trial{Op: "product", Normed: o.Norm.Weight != nil, Finish: o.Finish}
	case op.Route:
		return Trial{Op: "route", Sizes: []int{o.Logits.Width, o.Out.Width / 2, o.Groups, o.KeptGroups}, Options: those(map[string]bool{"rooted": o.Rooted, "given": o.Given.Width > 0})}
	case op.ExpertsIn:
		return Trial{Op: "experts in", Normed: o.Norm.Weight != nil}
	case op.ExpertsOut:
		return Trial{Op: "experts out"}
	case op.HeadProduct:
		return Trial{Op: "head product"}
	case op.Normalize:
		return Trial{Op: "normalize"}
	case op.Cap:
		return Trial{Op: "cap"}
	case op.Squares:
		return Trial{Op: "squares"}
	case op.Attend:
		h, neighbours := p.Caches[o.Cache], slices.ContainsFunc(p.Ops, func(other op.Op) bool {
			rotate, _ := other.(op.Rotate)
			return rotate.Neighbours
		})
		return Trial{
			Op: "attention", Heads: op.Heads{Queries: h.Group + 1, Group: h.Group, Size: h.Size, Gates: h.Gates}, Dealt: h.Deal.Ranks,
			Block: min(o.Picks.Width, 1) * o.Block, Options: those(map[string]bool{"ahead": o.Ahead, "nudged": len(o.Nudges) > 0, "neighbours": neighbours}),
		}
	case op.AttendLatent:
		l := p.Latents[o.Cache]
		return Trial{
			Op: "latent attention", Sizes: []int{l.Heads, l.Size, l.Rope}, Dealt: l.Deal.Ranks, Ratio: l.Deal.Ratio,
			Options: those(map[string]bool{"picked": o.Picks.Width > 0, "near": o.Near, "windowed": l.Window > 0, "sinks": o.Sinks != nil}),
		}
	case op.Pick:
		index := p.Indexes[o.Cache]
		return Trial{Op: "pick", Sizes: []int{o.Queries.Width / index.Size, index.Size}, Dealt: index.Deal.Ranks, Ratio: index.Deal.Ratio, Block: o.Block}
	case op.Repick:
		return Trial{Op: "repick"}
	case op.Pool:
		pooling := p.Pools[o.Cache]
		return Trial{Op: "pool", Sizes: []int{pooling.Size, pooling.Ratio}, Options: those(map[string]bool{"overlapping": pooling.Overlap})}
	case op.Turn:
		return Trial{Op: "turn", Sizes: []int{o.Size, o.First, o.Angles.Width}, Options: those(map[string]bool{
			"normed": o.Norm.Weight != nil, "centred": o.Bias != nil, "neighbours": o.Neighbours, "back": o.Back, "mixed": o.Mixed,
		})}
	case op.Gate:
		return Trial{Op: "gate", Options: those(map[string]bool{"alone": o.Ups.Value.Width == 0})}
	case op.Fetch, op.Stash:
		return Trial{Op: "shelve", Options: those(map[string]bool{"ragged": o.Values()[0].Width%4 != 0})}
	case op.Modulate:
		return Trial{Op: "modulate"}
	case op.Unfold:
		return Trial{Op: "unfold", Options: those(map[string]bool{"activated": o.Factors.Len > 0, "normed": o.Normed})}
	case op.Fold:
		return Trial{Op: "fold"}
	case op.Moments:
		return Trial{Op: "moments"}
	case op.Place:
		return Trial{Op: "place"}
	case op.Blend, op.Spread:
		return Trial{Op: "streams"}
	case op.Scan:
		return Trial{Op: "scan", Sizes: []int{o.HeadSize, o.StateWidth}}
	case op.Merge:
		return Trial{Op: "merge", Sizes: []int{o.Out.Width / max(o.Heads(), 1)}}
	case op.Convolve:
		return Trial{Op: "convolve", Options: those(map[string]bool{"biased": o.Bias != nil})}
	case op.Delta:
		return Trial{Op: "delta", Sizes: []int{o.KeySize, o.ValueSize}}
	case op.Sample:
		return Trial{Op: "sample"}
	case op.Sum, op.Trade:
		return Trial{Op: "sum"}
	default:
		return Trial{}
	}
}

// TrialsOf returns the trials of all kernels that some programs run, with a cache of some type.
func TrialsOf(kv op.Float, programs ...*op.Program) (all []Trial) {
	for _, p := range programs {
		for _, o := range p.Ops {
			t := trialOf(p, o)
			t.KV = kv
			for _, u := range op.Uses(o) {
				t.Formats = append(t.Formats, u.Matrix.Format())
			}
			if name := t.String(); t.Op != "" && !slices.ContainsFunc(all, func(known Trial) bool { return known.String() == name }) {
				all = append(all, t)
			}
		}
	}
	return all
}

// CommonTrials stand for the models that people mostly run.
func CommonTrials() []Trial {
	bf16, q4, q8 := op.Format{Float: op.BF16}, op.Format{Bits: 4, Float: op.F16, Group: 32}, op.Format{Bits: 8, Float: op.F16, Group: 32}
	mlx := op.Format{Bits: 4, Float: op.BF16, Group: 64, Offsets: true}
	q4K, q6K := op.Format{Bits: 4, Float: op.F16, Group: 32, Offsets: true, TwoLevel: true}, op.Format{Bits: 6, Float: op.F16, Group: 16, TwoLevel: true}
	return []Trial{
		{Op: "embed", Formats: []op.Format{q4}, KV: op.F16},
		{Op: "product", Formats: []op.Format{bf16}, Finish: op.Add, KV: op.F16},
		{Op: "product", Formats: []op.Format{q4, q4}, Normed: true, Finish: op.Gated, KV: op.F16},
		{Op: "product", Formats: []op.Format{q4K, q4K, q6K}, Normed: true, KV: op.F16},
		{Op: "product", Formats: []op.Format{mlx}, KV: op.F16},
		{Op: "product", Formats: []op.Format{q8}, KV: op.F16},
		{Op: "attention", Heads: op.Heads{Queries: 5, Group: 4, Size: 128}, KV: op.F16},
		{Op: "route", Sizes: []int{256, 8, 8, 4}, KV: op.F16},
		{Op: "experts in", Formats: []op.Format{mlx, mlx}, Normed: true, KV: op.F16},
		{Op: "experts out", Formats: []op.Format{mlx}, KV: op.F16},
		{Op: "latent attention", Sizes: []int{4, 512, 64}, KV: op.F16},
		{Op: "merge", Sizes: []int{512}, KV: op.F16},
		{Op: "convolve", KV: op.F16},
		{Op: "delta", Sizes: []int{128, 128}, KV: op.F16},
		{Op: "sample", KV: op.F16},
		{Op: "sum", KV: op.F16},
	}
}
