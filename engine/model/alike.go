package model

// Alike reports whether a config.json is that of some form of this model, such as one that still has its MTP layer.
func (m *Model) Alike(config []byte) bool {
	other, err := FromJSON(config)
	return err == nil && other.Hidden == m.Hidden && other.Layers == m.Layers && other.Vocabulary == m.Vocabulary
}
