package grammar

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
)

const maxPatternBytes = 8192

// schemaPattern reads the ECMA-262 expression of a "pattern" keyword. Look-aheads may follow a
// leading ^, where they are just more patterns to match or to miss; zod and pydantic write those.
func schemaPattern(work *budget, pattern string) (language, error) {
	if len(pattern) > maxPatternBytes {
		return language{}, fmt.Errorf("it has %d bytes, and the limit is %d; shorten it", len(pattern), maxPatternBytes)
	}
	end := groupEnd(pattern)
	negated := strings.HasPrefix(pattern, "^(?!")
	if end < 0 || (!negated && !strings.HasPrefix(pattern, "^(?=")) || strings.IndexAny(pattern[end+1:], "*+?{") == 0 {
		re, err := parseECMA(work, pattern, false)
		if err != nil {
			return language{}, err
		}
		return matches(work, re)
	}
	re, err := parseECMA(work, "^(?:"+pattern[len("^(?="):end+1], negated)
	if err != nil {
		return language{}, err
	}
	ahead, err := determinize(work, re)
	if err == nil && negated {
		ahead, err = ahead.complement(work)
	}
	if err != nil {
		return language{}, err
	}
	rest, err := schemaPattern(work, "^"+pattern[end+1:])
	if err != nil {
		return language{}, err
	}
	return rest.and(work, language{ahead, anyCount})
}

var (
	// ecmaToken matches a whole class, an escape or one character.
	ecmaToken  = regexp.MustCompile(`(?s)\[(?:\\.|[^\]\\])*\]|` + ecmaEscapes + `|.`)
	ecmaEscape = regexp.MustCompile(ecmaEscapes)
)

const ecmaEscapes = `\\u[[:xdigit:]]{4}|\\u\{[[:xdigit:]]+\}|\\.`

// groupEnd returns the offset of the parenthesis that closes the first group, or -1.
func groupEnd(pattern string) int {
	depth := 0
	for _, at := range ecmaToken.FindAllStringIndex(pattern, -1) {
		switch pattern[at[0]] {
		case '(':
			depth++
		case ')':
			if depth--; depth == 0 {
				return at[0]
			}
		}
	}
	return -1
}

// Validators disagree on \s beyond ASCII. These are the insides of classes, each way, for \s and \S.
const (
	fewSpaces     = `\t\n\f\r `
	manySpaces    = `\t-\r\x1c- \x85\xa0\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}\x{feff}`
	manyNonSpaces = `\x00-\x08\x0b\x0e-\x1f!-\x{10ffff}`
	fewNonSpaces  = `\x00-\x08\x0e-\x1b!-\x84\x86-\x9f\xa1-\x{167f}\x{1681}-\x{1fff}\x{200b}-\x{2027}\x{202a}-\x{202e}` +
		`\x{2030}-\x{205e}\x{2060}-\x{2fff}\x{3001}-\x{fefe}\x{ff00}-\x{10ffff}`
)

// parseECMA respells a pattern in Go's syntax. Where validators disagree it matches only what all
// do, or, for a pattern that must not match, what any does.
func parseECMA(work *budget, pattern string, negated bool) (*syntax.Regexp, error) {
	// One \p{L} is hundreds of ranges.
	if !work.spend(10*edgeCost*len(pattern) + 50*stateCost*strings.Count(strings.ToLower(pattern), `\p`)) {
		return nil, errTooComplex
	}
	var err error
	pattern = ecmaToken.ReplaceAllStringFunc(pattern, func(token string) string {
		switch {
		case token == "[]" || token == "[^]":
			err = errors.New("an empty class is not supported")
		case token == "." && !negated:
			return `[^\n\r\x{2028}\x{2029}]`
		case token == `\s` || token == `\S`:
			return "[" + respell(token, negated) + "]"
		case token[0] == '[':
			generous := negated != strings.HasPrefix(token, "[^")
			token = ecmaEscape.ReplaceAllStringFunc(token, func(escape string) string { return respell(escape, generous) })
			return strings.ReplaceAll(token, "[:", `[\:`) // not a POSIX class
		}
		return respell(token, negated)
	})
	if err != nil {
		return nil, err
	}
	re, err := syntax.Parse(pattern, syntax.Perl)
	if bad, ok := errors.AsType[*syntax.Error](err); ok && bad.Code == syntax.ErrInvalidRepeatSize {
		return nil, fmt.Errorf("%w; a count, times those around it, is from 0 to 1000, so bound a longer text with maxLength", err)
	}
	return re, err
}

func respell(token string, generous bool) string {
	// Each class ends in a range, so that a hyphen after it stays a hyphen.
	switch {
	case token == `\s` && generous:
		return manySpaces + `\t-\t`
	case token == `\s`:
		return fewSpaces + `\t-\t`
	case token == `\S` && generous:
		return manyNonSpaces
	case token == `\S`:
		return fewNonSpaces
	case len(token) > 2 && strings.HasPrefix(token, `\u`):
		return `\x{` + strings.Trim(token[2:], "{}") + "}"
	}
	return token
}
