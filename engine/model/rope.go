package model

import (
	"cmp"
	"encoding/json"
	"reflect"

	"exoc/engine/nn"
)

// readRopes gathers the old keys and the new, for both kinds of layer. The config holds the family's defaults.
func (c *Config) readRopes(k keys) error {
	var given struct {
		Theta       json.RawMessage `json:"rope_theta"`
		WindowTheta float64         `json:"rope_local_base_freq"`
		Partial     float64         `json:"partial_rotary_factor"`
		Turned      float64         `json:"rotary_dim"`
		Scaling     nn.RopeConfig   `json:"rope_scaling"`
		Parameters  struct {
			nn.RopeConfig
			Full   nn.RopeConfig `json:"full_attention"`
			Window nn.RopeConfig `json:"sliding_attention"`
		} `json:"rope_parameters"`
	}
	err, theta := k.decode(&given), 0.0
	if err == nil && k.has("rope_theta") && json.Unmarshal(given.Theta, &c.Thetas) != nil {
		err = json.Unmarshal(given.Theta, &theta)
	}
	given.Partial = cmp.Or(given.Partial, given.Turned/float64(cmp.Or(c.HeadSize, 1)))
	settle := func(rope *nn.RopeConfig, theta float64, candidates ...nn.RopeConfig) {
		theta, partial := cmp.Or(theta, rope.Theta), given.Partial
		if rope.Kind() != "proportional" {
			partial = cmp.Or(partial, rope.Partial)
		}
		rope.Theta = 0
		for _, next := range candidates { // the old key wins, unless it is empty
			if !reflect.ValueOf(next).IsZero() {
				*rope = next
			}
		}
		rope.Theta, rope.Partial = cmp.Or(rope.Theta, theta), cmp.Or(given.Partial, rope.Partial, partial)
	}
	if c.WindowRope.Theta == c.Rope.Theta { // a family with one base for all its layers
		given.WindowTheta = theta
	}
	settle(&c.Rope, theta, given.Parameters.RopeConfig, given.Parameters.Full, given.Scaling)
	if c.WindowRope.Theta != 0 {
		settle(&c.WindowRope, given.WindowTheta, given.Parameters.Window)
	}
	return err
}
