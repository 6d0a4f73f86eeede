package op

// leastHalf is the fewest rows that are worth another pass over the weights.
const leastHalf = 32

// Cut returns the rows of a step's first half, under Limits.Overlap, or 0 if it runs whole. That half has no draw.
func (s *Step) Cut(l Limits) int {
	cut := len(s.Tokens) / 2 / 16 * 16
	for _, d := range s.Draws {
		if int(d.Row) < cut {
			return 0
		}
	}
	row := 0
	for _, span := range s.Spans {
		if row += int(span.Rows); span.Drafts > 0 && row-int(span.Drafts) <= cut {
			return 0
		}
	}
	if !l.Overlap || cut < leastHalf {
		return 0
	}
	return cut
}

// Halve fills two steps with the rows of a checked one, before a Cut and from it on.
func (s *Step) Halve(cut int, first, second *Step) {
	first.Reset()
	second.Reset()
	row, table := 0, 0
	add := func(half *Step, span Span) {
		if span.Rows > 0 {
			half.Tokens, half.Spans = append(half.Tokens, s.Tokens[row:][:span.Rows]...), append(half.Spans, span)
			half.Pages = append(half.Pages, s.Pages[table:][:span.Pages()]...)
			if row += int(span.Rows); len(s.WindowPages) > 0 {
				half.WindowPages = append(half.WindowPages, s.WindowPages[table:][:span.Pages()]...)
			}
		}
	}
	for _, span := range s.Spans {
		head, tail := span, span
		if head.Rows = min(span.Rows, int32(max(cut-row, 0))); head.Rows > 0 {
			tail.Position, tail.Rows, tail.From = span.Position+head.Rows, span.Rows-head.Rows, span.To
		}
		head.Drafts = 0
		add(first, head)
		add(second, tail)
		table += span.Pages()
	}
	for _, d := range s.Draws {
		d.Row -= int32(cut)
		second.Draws = append(second.Draws, d)
	}
	second.Trails = append(second.Trails, s.Trails...)
	second.Masks, second.Biases = append(second.Masks, s.Masks...), append(second.Biases, s.Biases...)
}
