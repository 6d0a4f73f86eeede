package engine

import "exoc/engine/schedule"

// Skip counts the pending tokens of some sequences as computed, and gives them pages that hold whatever they held.
// It is for timing made-up weights at a depth. No step may be under way.
func (e *Engine) Skip(sequences ...*schedule.Sequence) error {
	for {
		if step, err := e.scheduler.Next(sequences); step == nil {
			return err
		}
		e.scheduler.Land(nil)
	}
}
