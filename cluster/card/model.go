package card

import (
	"exoc/engine/model"
	"exoc/engine/weights"
)

// Measure returns the card with the figures in the headers of the model at a path, but for its Size.
func (c Card) Measure(path string) (Card, error) {
	file, err := weights.Open(path)
	if err != nil {
		return c, err
	}
	defer file.Close()
	file.KeepHeaders()
	m, err := model.Open(file)
	if err != nil {
		return c, err
	}
	c.Layers, c.Hidden, c.KVHeads, c.Context = m.Layers, m.Hidden, m.KVHeads, m.Context
	return c, nil
}
