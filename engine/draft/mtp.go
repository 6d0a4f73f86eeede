package draft

import (
	"exoc/engine/model"
	"exoc/engine/weights"
)

// ErrNoMTP means that a checkpoint has no layer that predicts further tokens.
var ErrNoMTP = model.ErrNoMTP

// MTP drafts with a model's own layer for multi-token prediction. The embedding and the head come from source, which is what the
// model is recorded from. The layer comes from own, which is that again, or else what weights.OpenMTP gives.
func MTP(m *model.Model, source, own weights.Source) (*Recipe, error) {
	return nil, ErrNoMTP
}
