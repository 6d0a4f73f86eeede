package op

import "errors"

// Limits on a layer of experts.
const (
	MaxExperts = 1024
	MaxChosen  = 24
	MaxGroups  = 32
	// StackUnit divides the rows of each matrix in a stack, so that no device's panel holds rows of two.
	StackUnit = 32
)

// Route chooses each row's experts. Out has their numbers, best first, and then their weights. Among equals the lower number
// is better. Logits that are not finite give the first experts, with weights of NaN.
type Route struct {
	Logits Value
	// Sigmoid scores each logit by itself, and ranks by score plus Bias. Otherwise scores are a softmax, and rank as the logits do.
	Sigmoid bool
	Bias    []float32
	// Rooted puts sqrt(softplus(logit)) in the place of that sigmoid.
	Rooted bool
	// Given, unless its width is 0, has as many numbers as are chosen. Experts rank by whether theirs is among them.
	Given Value
	// With Groups, the choice is within the KeptGroups whose two best experts rank highest together.
	Groups, KeptGroups int
	// A weight is a score, divided by the sum of the chosen ones (and 1e-20) with Renormalize, times its expert's gain.
	Renormalize bool
	Gains       []float32
	Out         Value
}

// Routing is a Route's result, and the experts that this rank has. Choices of others are passed over.
type Routing struct {
	Routes  Value
	Experts int
	Own     Range
}

// Chosen returns how many experts each row has.
func (r Routing) Chosen() int { return r.Routes.Width / 2 }

// ExpertsIn is a Gated Product for each choice of each row, or with no Gate a Squared one. Out has the results side by side,
// with anything for those passed over. Gate and Up are stacks: the matrices of the Own experts, one below the other.
type ExpertsIn struct {
	Routing
	In         Value
	Norm       Norm
	Gate, Up   Linear
	Activation Activation
	Out        Value
}

// Product returns what is done for each choice, with the stacks in the place of its matrices.
func (o ExpertsIn) Product() Product {
	p := Product{In: o.In, Norm: o.Norm, Linears: []Linear{o.Gate, o.Up}, Finish: Gated, Activation: o.Activation, Out: o.Out}
	if o.Gate.Weight.Matrix == nil {
		p.Linears, p.Finish = p.Linears[1:], Squared
	}
	return p
}

// ExpertsOut multiplies each result of an ExpertsIn by its expert's part of a stack, and sums them by weight, in the order of choice.
type ExpertsOut struct {
	Routing
	In     Value
	Down   Linear
	Finish Finish // Store or Add
	Out    Value
}

// HeadProduct multiplies the first channels of each head of In by that head's part of a stack.
type HeadProduct struct {
	In    Value
	Heads int
	Stack Weight
	Out   Value
}

// Values implements Op.
func (o Route) Values() []Value { return andAny([]Value{o.Logits, o.Out}, o.Given) }

// Values implements Op.
func (o ExpertsIn) Values() []Value { return []Value{o.In, o.Routes, o.Out} }

// Values implements Op.
func (o ExpertsOut) Values() []Value { return []Value{o.In, o.Routes, o.Out} }

// Values implements Op.
func (o HeadProduct) Values() []Value { return []Value{o.In, o.Out} }

func (o Route) check(*Program) error {
	experts, chosen := o.Logits.Width, o.Out.Width/2
	return require(apart(o), experts <= MaxExperts, o.Out.Width == 2*chosen, chosen > 0, chosen <= min(experts, MaxChosen),
		optional(o.Bias, experts), o.Sigmoid || o.Bias == nil && o.Groups == 0 && !o.Rooted, len(o.Gains) == experts,
		o.Given.Width == 0 || o.Given.Width == chosen && o.Groups == 0,
		o.Groups == 0 || o.Groups > 0 && o.Groups <= min(MaxGroups, experts/2) && experts%o.Groups == 0 &&
			o.KeptGroups <= o.Groups && chosen <= o.KeptGroups*experts/o.Groups)
}

// routed is an op that relies on a Route for its numbers being distinct experts.
type routed interface{ routing() Routing }

func (r Routing) routing() Routing { return r }

// checkStack checks a stack of matrices of one shape.
func (l Linear) checkStack(count, rows, columns int) error {
	return errors.Join(l.Weight.check(), require(l.Weight.Rows.Len() == count*rows, rows%StackUnit == 0,
		l.Weight.Columns.Len() == columns, optional(l.Bias, count*rows)))
}

func (o ExpertsIn) check(*Program) error {
	inner := o.Out.Width / max(o.Chosen(), 1)
	err := require(apart(o), o.Own.Within(o.Experts), o.Out.Width == inner*o.Chosen(), optional(o.Norm.Weight, o.In.Width))
	for _, l := range o.Product().Linears {
		err = errors.Join(err, l.checkStack(o.Own.Len(), inner, o.In.Width))
	}
	return err
}

func (o ExpertsOut) check(*Program) error {
	inner := o.In.Width / max(o.Chosen(), 1)
	return errors.Join(o.Down.checkStack(o.Own.Len(), o.Out.Width, inner),
		require(apart(o), o.Own.Within(o.Experts), o.In.Width == inner*o.Chosen(), inner%StackUnit == 0, o.Finish <= Add))
}

func (o HeadProduct) check(*Program) error {
	in, out, columns := o.In.Width/max(o.Heads, 1), o.Out.Width/max(o.Heads, 1), o.Stack.Columns.Len()
	return errors.Join(Linear{Weight: o.Stack}.checkStack(o.Heads, out, columns), require(apart(o), !o.In.Drawn,
		Range{End: o.Heads}.Within(MaxExperts), o.In.Width == in*o.Heads, o.Out.Width == out*o.Heads, in%8 == 0,
		columns%StackUnit == 0, columns <= in || o.Heads == 0))
}
