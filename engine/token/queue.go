package token

// A candidate is a merge that was possible at some position of a word.
type candidate struct {
	order uint64 // the rank, then the position
	id    int32
}

func (c candidate) position() int32 { return int32(c.order) }

// queue is a binary min-heap. container/heap would allocate for every push.
type queue []candidate

func (q *queue) push(c candidate) {
	*q = append(*q, c)
	heap, at := *q, len(*q)-1
	for at > 0 && c.order < heap[(at-1)/2].order {
		heap[at] = heap[(at-1)/2]
		at = (at - 1) / 2
	}
	heap[at] = c
}

func (q *queue) pop() candidate {
	heap, n := *q, len(*q)-1
	top, last, at := heap[0], heap[n], 0
	for child := 1; child < n; child = 2*at + 1 {
		if heap[child+1].order < heap[child].order {
			child++
		}
		if last.order <= heap[child].order {
			break
		}
		heap[at], at = heap[child], child
	}
	heap[at] = last
	*q = heap[:n]
	return top
}
