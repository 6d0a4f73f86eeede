package draft

import "encoding/json"

// Depth returns the mean number of guesses in a step.
func (t Tally) Depth() float64 { return float64(t.Drafted) / float64(max(t.Steps, 1)) }

// Acceptance returns the share of the guesses that were right, or 0 if there were none.
func (t Tally) Acceptance() float64 { return float64(t.Accepted) / float64(max(t.Drafted, 1)) }

// Plus adds another, which may be nil.
func (t Tally) Plus(other *Tally) Tally {
	if other == nil {
		return t
	}
	return Tally{t.Steps + other.Steps, t.Drafted + other.Drafted, t.Accepted + other.Accepted}
}

// MarshalJSON adds the depth and the acceptance.
func (t Tally) MarshalJSON() ([]byte, error) {
	type counts Tally
	return json.Marshal(struct {
		counts
		Depth      float64 `json:"depth"`
		Acceptance float64 `json:"acceptance"`
	}{counts(t), t.Depth(), t.Acceptance()})
}
