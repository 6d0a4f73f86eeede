package token

// A Stopper ends streamed text at a stop string. The first to be completed wins, and the longest of
// those that end together, so the result does not depend on how the text was cut.
// It is for one goroutine.
type Stopper struct {
	stops   []stop
	held    string
	matched string
}

// stop follows one string through the text, by Knuth, Morris and Pratt's method.
type stop struct {
	text    string
	border  []int // border[n] is the longest proper prefix of text[:n] that also ends it, for as far as it has matched
	matched int   // how much of text the stream ends with
}

func (s *stop) advance(matched int, next byte) int {
	for matched > 0 && s.text[matched] != next {
		matched = s.border[matched]
	}
	if s.text[matched] == next {
		matched++
	}
	return matched
}

func (s *stop) read(next byte) {
	if n := s.matched; n == len(s.border) {
		s.border = append(s.border, s.advance(s.border[n-1], s.text[n-1]))
	}
	s.matched = s.advance(s.matched, next)
}

// NewStopper watches for stops. An empty one never matches.
func NewStopper(stops []string) *Stopper {
	stopper := &Stopper{}
	for _, text := range stops {
		if text != "" {
			stopper.stops = append(stopper.stops, stop{text: text, border: []int{0, 0}})
		}
	}
	return stopper
}

// Add returns the text that can no longer be part of a stop string. Once one is complete it
// reports stopped, and neither that string nor anything after it is ever emitted.
func (s *Stopper) Add(text string) (emit string, stopped bool) {
	if s.matched != "" {
		return "", true
	}
	at, hold := len(s.held), len(s.held)
	text = s.held + text
	for ; at < len(text); at++ {
		complete := 0
		hold = 0
		for i := range s.stops {
			stop := &s.stops[i]
			stop.read(text[at])
			hold = max(hold, stop.matched)
			if stop.matched == len(stop.text) {
				complete = max(complete, stop.matched)
			}
		}
		if complete > 0 {
			s.held, s.matched = "", text[at+1-complete:at+1]
			return text[:at+1-complete], true
		}
	}
	s.held = text[len(text)-hold:]
	return text[:len(text)-hold], false
}

// Matched returns the string that stopped the text, if one has.
func (s *Stopper) Matched() string { return s.matched }

// Flush ends the text and returns what was held back.
func (s *Stopper) Flush() string {
	held := s.held
	s.held = ""
	for i := range s.stops {
		s.stops[i].matched = 0
	}
	return held
}
