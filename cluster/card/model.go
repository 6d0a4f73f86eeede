package card

import (
	"exoc/engine/diffusion"
	"exoc/engine/model"
	"exoc/engine/weights"
)

// Measure returns a card that has only the figures in the headers of the model at a path.
func Measure(path string) (Card, error) {
	if diffusion.IsModel(nil, path) {
		m, err := diffusion.Survey(nil, path, weights.Rounding{})
		if err != nil {
			return Card{}, err
		}
		defer m.Close()
		return imageCard(m.Description, m.Transformer.Blocks()), nil
	}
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

func imageCard(d diffusion.Description, blocks int) Card {
	c := Card{Layers: blocks, Family: d.Family, UsesCFG: d.Negative, Tasks: []string{TextToImage}, Capabilities: []string{"image_gen"}}
	if d.Inputs > 0 {
		c.Tasks, c.Capabilities = []string{ImageToImage}, []string{"image_edit"}
	}
	return c
}
