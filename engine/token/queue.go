package token

// A candidate is a merge that was possible at some position of a word. They order by rank, and then by position.
type candidate uint64

func newCandidate(rank uint32, position int32) candidate {
	return candidate(rank)<<32 | candidate(position)
}

func (c candidate) rank() uint32    { return uint32(c >> 32) }
func (c candidate) position() int32 { return int32(c) }

// queue is a binary min-heap. container/heap would allocate for every push.
type queue []candidate

func (q *queue) push(c candidate) {
	*q = append(*q, c)
	heap, at := *q, len(*q)-1
	for at > 0 && c < heap[(at-1)/2] {
		heap[at] = heap[(at-1)/2]
		at = (at - 1) / 2
	}
	heap[at] = c
}

func (q *queue) pop() candidate {
	heap, n := *q, len(*q)-1
	top, last, at := heap[0], heap[n], 0
	for child := 1; child < n; child = 2*at + 1 {
		if heap[child+1] < heap[child] {
			child++
		}
		if last <= heap[child] {
			break
		}
		heap[at], at = heap[child], child
	}
	heap[at] = last
	*q = heap[:n]
	return top
}
