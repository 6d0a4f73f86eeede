package server

import "context"

// Hold keeps the model that Start loaded from ever being unloaded, as suits one that cannot be loaded again.
func (m *Models) Hold(ctx context.Context) error {
	_, err := m.acquire(ctx, m.first.name)
	return err
}
