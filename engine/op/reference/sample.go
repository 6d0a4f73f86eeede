package reference

import (
	"cmp"
	"math"
	"slices"

	"exoc/engine/op"
)

func (r *runner) sample(o op.Sample) (choices []op.Choice, err error) {
	for _, row := range r.rows {
		r.history[r.slot(row, int(row.Position))] = row.Token
	}
	constraints := r.step.Constraints()
	for i, d := range r.step.Draws {
		// Each rank adds its share to zeros, which gathers shares of any size.
		logits := make([]float32, o.Vocabulary)
		copy(logits[o.Tokens.Start:], r.row(o.Logits, i))
		if o.Ranks.Len() > 1 {
			if err := r.group.Sum(o.Ranks, logits, len(logits), op.F32); err != nil {
				return nil, err
			}
		}
		row := r.rows[d.Row]
		sequence := make([]int32, row.Position+1)
		for position := range sequence {
			sequence[position] = r.history[r.slot(row, position)]
		}
		choice, err := Choose(logits, d, constraints.Take(d, o.Vocabulary), sequence, int(row.Prompt))
		if err != nil {
			return nil, err
		}
		if d.Export {
			choice.State = make([]float32, o.State.Width)
			for j, x := range r.row(o.State, i) {
				choice.State[j] = x * o.Gain[j]
			}
		}
		choices = append(choices, choice)
	}
	return choices, nil
}

// Choose answers a checked draw from the logits that follow a sequence, which starts with a prompt of the given length.
func Choose(logits []float32, d op.Draw, c op.Constraint, sequence []int32, prompt int) (op.Choice, error) {
	if slices.ContainsFunc(logits, func(x float32) bool { return !(math.Abs(float64(x)) <= math.MaxFloat32) }) {
		return op.Choice{}, op.ErrNotFinite
	}
	token := d.Given
	if token < 0 {
		scores := penalized(logits, d.Sampling, sequence, prompt)
		for _, bias := range c.Biases {
			scores[bias.Token] += bias.Logit
		}
		order := slices.DeleteFunc(ranked(scores), func(t op.Candidate) bool { return !c.Allows(int(t.Token)) })
		if token = order[0].Token; !d.Greedy() {
			token = gumbelMax(kept(order, d.Sampling), d.Temperature, d.NoiseKey(int32(len(sequence)-1)))
		}
	}
	choice := op.Choice{Candidate: op.Candidate{Token: token, Logit: logits[token]}}
	if d.Report >= 0 {
		choice.Normalizer = float32(logSumExp(widened(logits)))
		choice.Top = ranked(logits)[:min(int(d.Report), len(logits))]
	}
	return choice, nil
}

// penalized works in float32, since its ties decide which tokens are kept.
func penalized(logits []float32, s op.Sampling, sequence []int32, prompt int) []float32 {
	inReply := map[int]float32{} // has every token of the sequence
	for position, token := range sequence {
		inReply[int(token)] += 0
		if position >= prompt {
			inReply[int(token)]++
		}
	}
	scores, repeat := slices.Clone(logits), cmp.Or(s.RepeatPenalty, 1)
	for token, logit := range logits {
		count, seen := inReply[token]
		if seen && logit > 0 {
			scores[token] = logit / repeat
		} else if seen {
			scores[token] = float32(logit * repeat)
		}
		if count > 0 {
			scores[token] -= s.PresencePenalty + float32(count*s.FrequencyPenalty)
		}
	}
	return scores
}

// ranked sorts tokens from the highest score down. Among equals the lower token comes first.
func ranked(scores []float32) []op.Candidate {
	order := make([]op.Candidate, len(scores))
	for token, score := range scores {
		order[token] = op.Candidate{Token: int32(token), Logit: score}
	}
	slices.SortFunc(order, func(a, b op.Candidate) int {
		return cmp.Or(cmp.Compare(b.Logit, a.Logit), cmp.Compare(a.Token, b.Token))
	})
	return order
}

// kept applies top-k, top-p and min-p to ranked tokens. No cut falls between equal scores.
func kept(order []op.Candidate, s op.Sampling) []op.Candidate {
	weight := func(i int) float64 {
		return math.Exp((float64(order[i].Logit) - float64(order[0].Logit)) / float64(s.Temperature))
	}
	keepWhile := func(wanted func(i int) bool) {
		n := 1
		for n < len(order) && (wanted(n) || order[n].Logit == order[n-1].Logit) {
			n++
		}
		order = order[:n]
	}
	if s.TopK > 0 {
		keepWhile(func(i int) bool { return i < int(s.TopK) })
	}
	if s.TopP > 0 && s.TopP < 1 {
		before := make([]float64, len(order)+1) // the weight of the first i tokens
		for i := range order {
			before[i+1] = before[i] + weight(i)
		}
		keepWhile(func(i int) bool { return before[i] < float64(s.TopP)*before[len(order)] })
	}
	keepWhile(func(i int) bool { return weight(i) >= float64(s.MinP) })
	return order
}

func gumbelMax(tokens []op.Candidate, temperature float32, key uint64) (winner int32) {
	best := math.Inf(-1)
	for _, c := range tokens {
		noise := scramble(scramble(uint32(c.Token)^uint32(key)) + uint32(key>>32))
		gumbel := -math.Log(-math.Log1p(-(float64(noise) + 0.5) / (1 << 32)))
		if sum := (float64(c.Logit)-float64(tokens[0].Logit))/float64(temperature) + gumbel; sum > best {
			winner, best = c.Token, sum
		}
	}
	return winner
}

func scramble(x uint32) uint32 {
	x = (x ^ x>>16) * 0x7feb352d
	x = (x ^ x>>15) * 0x846ca68b
	return x ^ x>>16
}
