package nn

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"exoc/engine/op"
)

// Rope is a rotary position embedding.
type Rope struct {
	Frequencies []float32 // radians a position, for each pair of channels
	Gain        float32
}

// RopeConfig has the keys of rope_parameters in a config.json. Zero means absent.
type RopeConfig struct {
	Type    string  `json:"rope_type"`
	OldType string  `json:"type"`
	Theta   float64 `json:"rope_theta"`
	Factor  float64 `json:"factor"`
	// Partial is the share of a head's channels that turn.
	Partial float64 `json:"partial_rotary_factor"`
	// Trained is the context before scaling.
	Trained float64 `json:"original_max_position_embeddings"`

	LowFrequency  float64 `json:"low_freq_factor"` // llama3
	HighFrequency float64 `json:"high_freq_factor"`

	BetaFast  float64 `json:"beta_fast"` // yarn
	BetaSlow  float64 `json:"beta_slow"`
	Truncate  *bool   `json:"truncate"`
	Gain      float64 `json:"attention_factor"`
	MScale    float64 `json:"mscale"`
	MScaleAll float64 `json:"mscale_all_dim"`

	QueryGrowth float32 `json:"llama_4_scaling_beta"`

	// Divisors, one for each pair, is how GGUF stores llama3 scaling.
	Divisors []float32 `json:"divisors"`
}

// NoRope turns nothing.
var NoRope = RopeConfig{Type: "none"}

// Kind returns the name of the scaling.
func (c RopeConfig) Kind() string { return cmp.Or(c.Type, c.OldType, "default") }

// Rope returns the embedding for heads of a size.
func (c RopeConfig) Rope(size int) (*Rope, error) {
	if !(c.Partial >= 0 && c.Partial <= 1) {
		return nil, fmt.Errorf("a partial_rotary_factor of %v makes no sense; check the model's config", c.Partial)
	}
	turning := int(float64(size)*cmp.Or(c.Partial, 1)+1e-9) / 2
	if c.Kind() != "proportional" { // which pairs channels as if all turned
		size = 2 * turning
	}
	if c.Divisors != nil && len(c.Divisors) < turning {
		return nil, fmt.Errorf("RoPE has %d divisors for %d pairs of channels; check the model's config", len(c.Divisors), turning)
	}
	// kept says how much of a pair's own frequency is kept. The rest is divided by the factor.
	var kept func(pair int, frequency float64) float64
	gain := 1.0
	switch c.Kind() {
	case NoRope.Type:
		return new(Rope), nil
	case "default", "dynamic": // dynamic scaling starts only beyond the model's context
		c.Factor, kept = 1, func(int, float64) float64 { return 1 }
	case "proportional":
		c.Factor, kept = cmp.Or(c.Factor, 1), func(int, float64) float64 { return 0 }
	case "linear":
		kept = func(int, float64) float64 { return 0 }
	case "llama3":
		if !(c.LowFrequency > 0 && c.HighFrequency >= c.LowFrequency) {
			return nil, fmt.Errorf("llama3 scaling from a low_freq_factor of %v to a high_freq_factor of %v makes no sense; check the model's config",
				c.LowFrequency, c.HighFrequency)
		}
		kept = func(_ int, frequency float64) float64 {
			return ramp(c.Trained*frequency/(2*math.Pi), c.LowFrequency, c.HighFrequency)
		}
	case "yarn":
		low, high := c.yarnRamp(size)
		gain, kept = c.yarnGain(), func(pair int, _ float64) float64 { return 1 - ramp(float64(pair), low, high) }
	default:
		return nil, fmt.Errorf("the RoPE scaling %q is not supported; exoc knows linear, dynamic, llama3, proportional and yarn", c.Kind())
	}
	r := &Rope{make([]float32, size/2), float32(gain)}
	for pair := range turning {
		frequency := math.Pow(c.Theta, -2*float64(pair)/float64(size))
		own := kept(pair, frequency)
		r.Frequencies[pair] = float32(frequency * (own + (1-own)/c.Factor))
		if c.Divisors != nil {
			r.Frequencies[pair] /= c.Divisors[pair]
		}
	}
	if absurd := func(x float32) bool { return !(x >= 0 && x <= math.MaxFloat32) }; absurd(r.Gain) || slices.ContainsFunc(r.Frequencies, absurd) {
		return nil, fmt.Errorf("RoPE with the base %v, %s scaling by %v and a gain of %v makes no sense; check the model's config",
			c.Theta, c.Kind(), c.Factor, gain)
	}
	return r, nil
}

// ramp rises from 0 at low to 1 at high.
func ramp(x, low, high float64) float64 { return min(max((x-low)/max(high-low, 1e-3), 0), 1) }

// yarnRamp returns the pairs that turn BetaFast and BetaSlow times over the trained context.
func (c RopeConfig) yarnRamp(size int) (low, high float64) {
	pair := func(turns float64) float64 {
		return float64(size) * math.Log(c.Trained/(2*math.Pi*turns)) / (2 * math.Log(c.Theta))
	}
	low, high = pair(cmp.Or(c.BetaFast, 32)), pair(cmp.Or(c.BetaSlow, 1))
	if c.Truncate == nil || *c.Truncate {
		low, high = math.Floor(low), math.Ceil(high)
	}
	return max(low, 0), min(high, float64(size-1))
}

func (c RopeConfig) yarnGain() float64 {
	if c.MScale != 0 && c.MScaleAll != 0 {
		return cmp.Or(c.Gain, c.mScale(c.MScale)/c.mScale(c.MScaleAll))
	}
	return cmp.Or(c.Gain, c.mScale(1))
}

func (c RopeConfig) mScale(x float64) float64 { return 1 + 0.1*x*math.Log(max(c.Factor, 1)) }

// anglesOf computes a rope's angles once a step, for all layers that share it. The lag is op.Angles's.
func (g *Graph) anglesOf(c RopeConfig, size, lag int) op.Value {
	r, err := c.Rope(size)
	if err != nil {
		g.fail(err)
		return op.Value{}
	}
	for _, known := range g.angles {
		if known.Gain == r.Gain && known.Lag == lag && slices.Equal(known.Frequencies, r.Frequencies) {
			return known.Out
		}
	}
	angles := op.Angles{Frequencies: r.Frequencies, Gain: r.Gain, Lag: lag, Out: g.value(fmt.Sprint("angles ", len(g.angles)), 2*len(r.Frequencies), false)}
	g.angles = append(g.angles, angles)
	g.emit(angles)
	return angles.Out
}
