package card

import (
	"exoc/engine/model"
	"exoc/engine/weights"
)

// Measure returns a card that has only the figures in the headers of the model at a path.
func Measure(path string) (Card, error) {
	file, err := weights.Open(path)
	if err != nil {
		return Card{}, err
	}
	defer file.Close()
	file.KeepHeaders()
	m, err := model.Open(file)
	if err != nil {
		return Card{}, err
	}
	return Card{Layers: m.Layers, Hidden: m.Hidden, KVHeads: m.KVHeads, Context: m.Context}, nil
}
