package draft

import "math/bits"

// kind sorts guesses by where they came from and how sure that was. Those of a kind are about as often right.
type kind int

const (
	matchKinds, confidenceKinds = 7, 8

	// A match is of 1 token, 2, 3, up to 7, up to 15, up to 31, or more. It is disputed if another as long goes on otherwise.
	firstMatch     kind = 0
	firstDisputed       = firstMatch + matchKinds
	firstConfident      = firstDisputed + matchKinds
	anyDrafted          = firstConfident + confidenceKinds // all of those together
	forced              = anyDrafted + 1
	kinds               = forced + 1
)

func matchKind(length int, disputed bool) kind {
	k := kind(min(length-1, bits.Len(uint(length)), matchKinds-1))
	if disputed {
		return firstDisputed + k
	}
	return firstMatch + k
}

func drafterKind(confidence float64) kind {
	if !(confidence > 0) {
		return firstConfident
	}
	return firstConfident + kind(min(confidence*confidenceKinds, confidenceKinds-1))
}

func (k kind) drafted() bool { return k >= firstConfident && k < anyDrafted }

// belief is a kind's chance before any has been seen.
func (k kind) belief() float64 {
	matches := [matchKinds]float64{0.15, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95}
	switch {
	case k < firstDisputed:
		return matches[k-firstMatch]
	case k < firstConfident:
		return matches[k-firstDisputed] * 0.6
	case k.drafted():
		return (float64(k-firstConfident) + 0.5) / confidenceKinds
	case k == anyDrafted:
		return 0.7
	default:
		return 0.9 // the model may cut the same text into other tokens
	}
}

// tallies know how each kind has lately done. A text's start from the model's, which remember longer.
type tallies struct {
	right, made [kinds]float64
	model       *tallies
}

func (t *tallies) chance(k kind) float64 {
	const beliefWeighs = 4 // guesses
	belief := k.belief()
	if t.model != nil {
		belief = t.model.chance(k)
	}
	return (t.right[k] + beliefWeighs*belief) / (t.made[k] + beliefWeighs)
}

func (t *tallies) note(k kind, right bool) {
	memory := 256.0
	if t.model != nil {
		t.model.note(k, right)
		memory = 32
	}
	t.right[k], t.made[k] = t.right[k]*(1-1/memory), t.made[k]*(1-1/memory)+1
	if right {
		t.right[k]++
	}
}

// learn judges guesses by the tokens that came, whether or not a step checked them.
func (t *tallies) learn(guesses []guess, came []int32) {
	for i, g := range guesses[:min(len(guesses), len(came))] {
		right := g.token == came[i]
		if t.note(g.kind, right); g.kind.drafted() {
			t.note(anyDrafted, right)
		}
		if !right {
			return
		}
	}
}
