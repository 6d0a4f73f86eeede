package engine

import (
	"context"
	"iter"
	"sync"
)

// Result is the outcome of one of many requests.
type Result struct {
	// Index is the request's place among them.
	Index int
	Reply
	Err error
}

// GenerateAll runs requests together, and yields each result as it is ready. One that fails does not stop the rest.
// It reads the requests only as the batch has room, so there may be any number. Leaving the loop cancels what remains.
func (m *Model) GenerateAll(ctx context.Context, requests iter.Seq[Request]) iter.Seq[Result] {
	return func(yield func(Result) bool) {
		ctx, cancel := context.WithCancel(ctx)
		results := make(chan Result)
		go func() {
			var running sync.WaitGroup
			room, count := make(chan struct{}, 2*m.Capacity().Batch), 0
			for r := range requests {
				room <- struct{}{}
				result := Result{Index: count}
				count++
				running.Go(func() {
					result.Reply, result.Err = m.Generate(ctx, r)
					results <- result
					<-room
				})
				if ctx.Err() != nil {
					break
				}
			}
			running.Wait()
			close(results)
		}()
		defer func() {
			cancel()
			for result := range results {
				result.Cache.Close()
			}
		}()
		for result := range results {
			if !yield(result) {
				return
			}
		}
	}
}
