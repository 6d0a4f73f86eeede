package draft

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"exoc/engine/model"
	"exoc/engine/weights"
)

// IsBlock reports whether a config.json is a DFlash or DSpark drafter's.
func IsBlock(config []byte) bool {
	var c struct{ Architectures []string }
	return json.Unmarshal(config, &c) == nil && slices.ContainsFunc(c.Architectures, func(name string) bool {
		return strings.Contains(name, "DFlash") || strings.Contains(name, "DSpark")
	})
}

// Block returns the DFlash or DSpark drafter in own, for a model whose Tokens are set. Its tensors are read through
// drafter, which is own or a quantized view of it. source is what the model's program was recorded from.
func Block(m *model.Model, source weights.Source, own *weights.Checkpoint, drafter weights.Source) (*Recipe, error) {
	return nil, errors.New("block drafters are not built yet")
}
