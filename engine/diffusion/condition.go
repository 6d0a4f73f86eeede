package diffusion

import (
	"context"
	"math"
	"slices"

	"exoc/engine/diffusion/encoder"
	"exoc/engine/diffusion/studio"
	"exoc/engine/nn"
	"exoc/engine/op"
)

// conditioner is the part of the transformer that never sees the image: a third of its weights. It makes the text's first
// rows and every step's vectors before denoising starts, so only rank 0 has it, and need not keep it.
type conditioner struct {
	studio.Work
	// These are shelves. in and out serve every section, but that the steps' conditions have one of their own.
	in, conditions, out int
	// These are sections. Those of the embedders come in the order of condition's inputs.
	text        int
	embedders   []int
	modulations []modulation
}

type modulation struct {
	section int
	vectors op.Range
}

// timeChannels is how many sines and cosines stand for a time, or for a guidance.
const timeChannels = 256

func (t *Transformer) recordConditioner(textRows, steps int) (*conditioner, error) {
	r, width := nn.NewRecorder(t.source), t.width()
	c := &conditioner{
		in: r.Shelf(max(textRows*t.Text, steps*max(timeChannels, t.Pooled))), conditions: r.Shelf(steps * width), out: r.Shelf(max(textRows, 6*steps) * width),
		text: r.Section(),
	}
	var norm op.Norm
	if t.family.textNorm != "" {
		norm = r.Norm(t.family.textNorm, t.Text, nn.JointEpsilon)
	}
	r.Emit(op.Stash{In: r.Multiply("out", r.Fetch("in", c.in, t.Text), norm, r.Linear(t.family.textIn, width, t.Text)), Shelf: c.out})

	embed := func(module string, inputs int) {
		c.embedders = append(c.embedders, r.Section())
		inner := r.Multiply("inner", r.Fetch("in", c.in, inputs), op.Norm{}, r.Linear("time_text_embed."+module+".linear_1", width, inputs))
		sum, last := r.Fetch("out", c.conditions, width), r.Linear("time_text_embed."+module+".linear_2", width, width)
		r.Emit(op.Gate{Value: inner}, op.Product{In: inner, Linears: []op.Linear{last}, Finish: op.Add, Out: sum}, op.Stash{In: sum, Shelf: c.conditions})
	}
	embed("timestep_embedder", timeChannels)
	if t.Guided {
		embed("guidance_embedder", timeChannels)
	}
	if t.Pooled > 0 {
		embed("text_embedder", t.Pooled)
	}

	end := 0
	modulate := func(module string, vectors int, scales ...int) {
		l := r.Linear(module, vectors*width, width)
		l.Bias = append(l.Bias, make([]float32, vectors*width-len(l.Bias))...)
		for i := range l.Bias {
			if slices.Contains(scales, i/width) {
				l.Bias[i]++
			}
		}
		c.modulations, end = append(c.modulations, modulation{r.Section(), op.Range{End: len(l.Bias)}.Plus(end)}), end+len(l.Bias)
		x := r.Fetch("in", c.conditions, width)
		r.Emit(op.Gate{Value: x})
		r.Emit(op.Stash{In: r.Multiply("out", x, op.Norm{}, l), Shelf: c.out})
	}
	for block := range t.Blocks() {
		_, modules := t.streams(block)
		for _, module := range modules {
			modulate(module, 3*len(modules), 1, 4)
		}
	}
	modulate("norm_out.linear", 2, 0)
	program, err := r.Program()
	c.Work = studio.Work{Name: "conditioner", Program: program}
	return c, err
}

// conditions is all that denoising needs of the prompts and the schedule.
type conditions struct {
	texts   [][]float32 // for each branch
	vectors [][]float32 // for each step
}

func (t *Transformer) condition(ctx context.Context, s *studio.Studio, prompts []encoder.Encoding, sigmas []float32, guidance float32) (all conditions, err error) {
	steps, rows := len(sigmas)-1, 0
	for _, p := range prompts {
		rows = max(rows, len(p.States)/t.Text)
	}
	c, err := t.recordConditioner(rows, steps)
	if err != nil {
		return all, err
	}
	task, err := s.Start(ctx, c.Work)
	if err != nil {
		return all, err
	}
	for _, p := range prompts {
		task.Write(c.in, 0, p.States)
		task.Run(c.text, op.Range{End: len(p.States) / t.Text})
		all.texts = append(all.texts, task.Read(c.out, 0, make([]float32, len(p.States)/t.Text*t.width())))
	}

	inputs := [][]float32{sinusoids(sigmas[:steps]...), slices.Repeat(sinusoids(guidance), steps), slices.Repeat(prompts[0].Pooled, steps)}
	if !t.Guided {
		inputs = slices.Delete(inputs, 1, 2)
	}
	task.Write(c.conditions, 0, make([]float32, steps*t.width()))
	for i, section := range c.embedders {
		task.Write(c.in, 0, inputs[i])
		task.Run(section, op.Range{End: steps})
	}
	for range steps {
		all.vectors = append(all.vectors, make([]float32, t.vectorsBefore(t.Blocks())+2*t.width()))
	}
	var results []float32
	for _, m := range c.modulations {
		task.Run(m.section, op.Range{End: steps})
		results = task.Read(c.out, 0, op.Sized(results, steps*m.vectors.Len()))
		for step, vectors := range all.vectors {
			copy(vectors[m.vectors.Start:m.vectors.End], results[step*m.vectors.Len():])
		}
	}
	return all, task.Close()
}

// sinusoids returns the cosines and then the sines that stand for a thousand times each number.
func sinusoids(numbers ...float32) []float32 {
	const half = timeChannels / 2
	all := make([]float32, len(numbers)*timeChannels)
	for row, x := range numbers {
		for i := range half {
			sin, cos := math.Sincos(1000 * float64(x) * math.Pow(1e4, -float64(i)/half))
			all[row*timeChannels+i], all[row*timeChannels+half+i] = float32(cos), float32(sin)
		}
	}
	return all
}
