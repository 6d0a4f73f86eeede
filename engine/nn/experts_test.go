package nn

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"exoc/engine/op"
	"exoc/engine/weights"
)

func recordExperts(t *testing.T, source weights.Source, e Experts, stage Stage, rank int) *op.Program {
	g, ends := NewGraph(source, Plan{stage}, rank), Ends{Embedding: "in", Head: "out", Width: 256, Rows: 32, Tokens: 32}
	x := ends.In(g)
	ends.Out(g, g.Add(x, e.Apply(g, "layer", x)))
	p, err := g.Program()
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestExpertsSplitAsFormatAndSharesAllow(t *testing.T) {
	type part struct{ Experts, Width int }
	small, large := op.Format{Bits: 4, Float: op.F16, Group: 32}, op.Format{Bits: 6, Float: op.F16, Group: 16, TwoLevel: true}
	for _, tc := range []struct {
		name   string
		format op.Format
		shares []float64
		want   []part
	}{
		{"small groups cut by width", small, []float64{1, 1}, []part{{12, 384}, {12, 384}}},
		{"three blocks do not halve", large, []float64{1, 1}, []part{{6, 768}, {6, 768}}},
		{"but suit these shares", large, []float64{2, 1}, []part{{12, 512}, {12, 256}}},
		{"more ranks than blocks", large, []float64{1, 1, 1, 1}, []part{{3, 768}, {3, 768}, {3, 768}, {3, 768}}},
	} {
		var got []part
		for rank := range tc.shares {
			for _, o := range recordExperts(t, weights.Random{Format: tc.format}, Experts{MLP: MLP{Width: 768}, Count: 12, Chosen: 2}, Stage{Shares: tc.shares}, rank).Ops {
				if o, ok := o.(op.ExpertsOut); ok {
					got = append(got, part{o.Own.Len(), o.Down.Weight.Columns.Len()})
				}
			}
		}
		if diff := cmp.Diff(tc.want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", tc.name, diff)
		}
	}
}

func TestUnlikeRanksShareEvenASmallRouter(t *testing.T) {
	for _, unlike := range []bool{false, true} {
		rows, stage := 0, Stage{Shares: []float64{1, 1}, Unlike: unlike, Repeat: 1 << 20}
		for rank := range stage.Shares {
			ops := recordExperts(t, weights.Random{}, Experts{MLP: MLP{Width: 64}, Count: 64, Chosen: 2}, stage, rank).Ops
			rows += ops[slices.IndexFunc(ops, func(o op.Op) bool { return op.Name(o) == "Product" })].(op.Product).Out.Width
		}
		if (rows == 64) != unlike {
			t.Errorf("with Unlike %v the ranks compute %d logits for 64 experts", unlike, rows)
		}
	}
}
