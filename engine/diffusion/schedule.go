package diffusion

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
)

// schedule has the keys of a flow-matching scheduler_config.json. It spends more steps on much noise, the more tokens there are.
type schedule struct {
	Dynamic    bool    `json:"use_dynamic_shifting"`
	Shift      float64 `json:"shift"`
	FewTokens  float64 `json:"base_image_seq_len"`
	ManyTokens float64 `json:"max_image_seq_len"`
	LeastShift float64 `json:"base_shift"`
	MostShift  float64 `json:"max_shift"`
	Last       float64 `json:"shift_terminal"`
}

// read takes diffusers' defaults for the keys that a config lacks.
func (s *schedule) read(config []byte) error {
	keys := struct {
		schedule
		Class       string `json:"_class_name"`
		Kind        string `json:"time_shift_type"`
		Inverted    bool   `json:"invert_sigmas"`
		Karras      bool   `json:"use_karras_sigmas"`
		Exponential bool   `json:"use_exponential_sigmas"`
		Beta        bool   `json:"use_beta_sigmas"`
		Stochastic  bool   `json:"stochastic_sampling"`
	}{schedule: families[Flux].schedule, Kind: "exponential"}
	keys.Dynamic = false
	if err := json.Unmarshal(config, &keys); err != nil {
		return fmt.Errorf("scheduler_config.json: %w", err)
	}
	*s = keys.schedule
	if keys.Class != "FlowMatchEulerDiscreteScheduler" || keys.Kind != "exponential" ||
		keys.Inverted || keys.Karras || keys.Exponential || keys.Beta || keys.Stochastic {
		return errors.New("its scheduler is not supported; exoc has FlowMatchEulerDiscreteScheduler, with plain sigmas and an exponential shift")
	} else if !(s.Shift > 0 && s.ManyTokens > s.FewTokens && s.Last >= 0 && s.Last < 1) {
		return fmt.Errorf("its scheduler's settings make no sense: %+v", *s)
	}
	return nil
}

// sigmas returns how much noise there is before each step, and a zero.
func (s schedule) sigmas(steps, tokens int) []float32 {
	shift := s.Shift
	if s.Dynamic {
		shift = math.Exp(s.LeastShift + (s.MostShift-s.LeastShift)*(float64(tokens)-s.FewTokens)/(s.ManyTokens-s.FewTokens))
	}
	shifted := func(step int) float64 { return shift / (shift + float64(steps)/float64(steps-step) - 1) }
	stretch, sigmas := 1.0, make([]float32, steps+1)
	if s.Last > 0 && steps > 1 {
		stretch = (1 - s.Last) / (1 - shifted(steps-1))
	}
	for step := range steps {
		sigmas[step] = float32(1 - (1-shifted(step))*stretch)
	}
	return sigmas
}

func noise(seed uint64, n int) []float32 {
	random, numbers := rand.New(rand.NewPCG(seed, 0)), make([]float32, n)
	for i := range numbers {
		numbers[i] = float32(random.NormFloat64())
	}
	return numbers
}

// guide moves each token of a velocity away from the one that the negative prompt gives, and keeps its length.
func guide(velocity, negative []float32, width int, guidance float32) {
	for start := 0; start < len(velocity); start += width {
		token, before, after := velocity[start:][:width], 0.0, 0.0
		for i, v := range token {
			token[i] = negative[start+i] + guidance*(v-negative[start+i])
			before, after = before+float64(v*v), after+float64(token[i]*token[i])
		}
		for i := range token {
			token[i] *= float32(math.Sqrt(before / max(after, math.SmallestNonzeroFloat32)))
		}
	}
}
