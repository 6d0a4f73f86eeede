package weights

// A view turns a copy of a tensor into a part or another form of it, unless its shape does not allow that.
type view func(t *tensor) bool

// parts views rows that come in groups, each of parts whose sizes are in the given proportion.
// It takes the chosen parts of all groups: first one part, then the next.
func parts(groups int, sizes []int, chosen ...int) view {
	return func(t *tensor) bool {
		total := 0
		for _, size := range sizes {
			total += size
			if size < 1 || size > 1<<20 {
				return false
			}
		}
		if len(t.shape) == 0 || groups < 1 || t.shape[0] < groups || t.shape[0]%groups != 0 {
			return false
		}
		group, starts, rows := t.shape[0]/groups, make([]int, len(sizes)+1), 0
		for i, size := range sizes {
			if group*size%total != 0 {
				return false
			}
			starts[i+1] = starts[i] + group*size/total
		}
		for _, part := range chosen {
			rows += groups * (starts[part+1] - starts[part])
		}
		t.reorder(rows, func(row int) int {
			for i := 0; ; i++ {
				start, size := starts[chosen[i]], starts[chosen[i]+1]-starts[chosen[i]]
				if row < groups*size {
					return row/size*group + start + row%size
				}
				row -= groups * size
			}
		})
		return true
	}
}

// half views the first or the second half of the rows.
func half(which int) view { return parts(1, []int{1, 1}, which) }

// alternate views the even or the odd rows.
func alternate(which int) view {
	return func(t *tensor) bool { return len(t.shape) > 0 && parts(t.shape[0]/2, []int{1, 1}, which)(t) }
}

// unpaired puts the two halves of each head apart, where the file has each rotated pair side by side.
func unpaired(heads int) view {
	return func(t *tensor) bool {
		if len(t.shape) == 0 || heads < 1 || t.shape[0] < heads || t.shape[0]%(2*heads) != 0 {
			return false
		}
		size := t.shape[0] / heads
		t.reorder(t.shape[0], func(row int) int { return row/size*size + row%(size/2)*2 + row%size/(size/2) })
		return true
	}
}

// stackOf views a matrix as a stack of n.
func stackOf(n int) view {
	return func(t *tensor) bool {
		if len(t.shape) == 2 && n > 0 && t.shape[0]%n == 0 {
			t.shape = []int{n, t.shape[0] / n, t.shape[1]}
		}
		return len(t.shape) == 3
	}
}

// oneRow views a vector as a matrix.
func oneRow(t *tensor) bool {
	if len(t.shape) == 1 {
		t.shape = []int{1, t.shape[0]}
	}
	return true
}

// blocksJoined views rows of blocks of bytes as rows of bytes.
func blocksJoined(t *tensor) bool {
	if len(t.shape) == 4 {
		t.shape = []int{t.shape[0], t.shape[1], t.shape[2] * t.shape[3]}
	}
	return true
}

// stackJoined views a stack as one matrix.
func stackJoined(t *tensor) bool {
	if len(t.shape) == 3 {
		t.shape = []int{t.shape[0] * t.shape[1], t.shape[2]}
	}
	return true
}

// negatedExp views the logarithms of decays as those.
func negatedExp(t *tensor) bool {
	t.logarithms = true
	return true
}
