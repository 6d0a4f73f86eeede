package place

// On returns the model as if it had been studied with some Settings.Shards.
func (m *Model) On(shards int) *Model {
	other := *m
	other.settings.Shards = shards
	return &other
}
