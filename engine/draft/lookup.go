package draft

import "slices"

const (
	// mostCandidates bounds the work of a lookup, in a text that repeats itself.
	mostCandidates = 64
	longestMatch   = 32
)

// index finds earlier places at which a text went as it does at its end.
type index struct {
	// A place is named by the position that follows it. These have the latest for each token and each pair.
	afterToken map[int32]int32
	afterPair  map[[2]int32]int32
	earlier    []int32 // for each place, the one before with the same pair, or 0
	// copied is how far back the last guesses came from. That place is tried however many others there are.
	copied  int
	matches []int
}

func (x *index) catchUp(tokens []int32) {
	if x.afterToken == nil || len(x.earlier) > len(tokens) {
		*x = index{afterToken: map[int32]int32{}, afterPair: map[[2]int32]int32{}, earlier: []int32{0}}
	}
	for place := len(x.earlier); place < len(tokens); place++ {
		pair := [2]int32{tokens[max(place-2, 0)], tokens[place-1]}
		x.earlier = append(x.earlier, x.afterPair[pair])
		x.afterToken[pair[1]], x.afterPair[pair] = int32(place), int32(place)
	}
}

// longest leaves the places with the longest match in x.matches, the likeliest first, and returns its length.
func (x *index) longest(tokens []int32) (best int) {
	end := len(tokens)
	x.catchUp(tokens)
	x.matches = x.matches[:0]
	try := func(place int) {
		length := 0
		for length < min(place, longestMatch) && tokens[place-1-length] == tokens[end-1-length] {
			length++
		}
		if length > best {
			best, x.matches = length, x.matches[:0]
		}
		if length == best && length > 0 {
			x.matches = append(x.matches, place)
		}
	}
	if x.copied > 0 && x.copied < end {
		try(end - x.copied)
	}
	place := x.afterPair[[2]int32{tokens[max(end-2, 0)], tokens[end-1]}]
	for i := 0; place > 0 && i < mostCandidates; place, i = x.earlier[place], i+1 {
		try(int(place))
	}
	if best < 2 {
		try(int(x.afterToken[tokens[end-1]]))
	}
	return best
}

// lookUp guesses that a text goes on as it did before, after any guesses that it has.
func (t *Text) lookUp() {
	x := &t.index
	length := x.longest(t.Tokens)
	for i := 0; t.Room() > 0 && len(x.matches) > 0; i++ {
		// A match may run into the guesses themselves, as in a list whose lines repeat.
		token, before := t.Token(x.matches[0]+i), len(x.matches)
		if i < len(t.guesses) {
			token = t.guesses[i].token
		}
		if x.matches = slices.DeleteFunc(x.matches, func(place int) bool { return t.Token(place+i) != token }); len(x.matches) == 0 {
			return
		}
		if x.copied = len(t.Tokens) - x.matches[0]; i == len(t.guesses) {
			t.add(token, matchKind(length+i, len(x.matches) < before))
		}
	}
}
