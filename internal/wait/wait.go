// Package wait has the sleep that a context cuts short.
package wait

import (
	"context"
	"time"
)

// For reports whether ctx is still going afterwards.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
