package chat

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

var newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

const quoted = `"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'`

// The patterns are compiled on first use, since only a child needs them.
var (
	// tagPattern matches a comment, a raw block, or a tag whose code is the submatch.
	tagPattern = lazyPattern(`(?s)\{#.*?#\}|\{%[-+]?\s*raw\s*-?%\}.*?\{%[-+]?\s*endraw` +
		`|\{[{%][-+]?((?:` + quoted + `|[^'"])*?)[-+]?[}%]\}`)
	// tokenPattern matches a string, a word or a symbol, with the space before it.
	tokenPattern = lazyPattern(`(?s)\s*(?:` + quoted + `|\w+|.)`)
)

func lazyPattern(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// adapt rewrites source so that the library reads it as Jinja2 does. Text, comments and string
// literals keep their content, and every line keeps its number.
func adapt(source string) string {
	source = strings.TrimSuffix(newlines.Replace(strings.TrimPrefix(source, byteOrderMark)), "\n")
	var out strings.Builder
	copied := 0
	for _, match := range tagPattern().FindAllStringSubmatchIndex(source, -1) {
		if start, end := match[2], match[3]; start >= 0 {
			code := tokens(tokenPattern().FindAllString(source[start:end], -1))
			code.iterateUndefined()
			code.escapeBesideSafe()
			out.WriteString(source[copied:start])
			out.WriteString(strings.Join(code, ""))
			copied = end
		}
	}
	return out.String() + source[copied:]
}

// tokens is the code inside one tag.
type tokens []string

// are reports whether the tokens from i on spell words.
func (t tokens) are(i int, words ...string) bool {
	return i >= 0 && i+len(words) <= len(t) &&
		slices.EqualFunc(t[i:i+len(words)], words, func(token, word string) bool { return strings.TrimSpace(token) == word })
}

// iterateUndefined makes an undefined value pass the test "iterable", as it does in Jinja2.
func (t tokens) iterateUndefined() {
	for i := range t {
		if t.are(i, "is", "iterable") || t.are(i, "is", "not", "iterable") {
			t[i] = "|default([])" + t[i]
		}
	}
}

// escapeBesideSafe follows Jinja2, where adding a string to text marked safe escapes the string.
// It sees a mark in the same sum, not one that a variable carries.
func (t tokens) escapeBesideSafe() {
	sums := [][]int{nil} // for each open bracket, the last token of each term so far
	for i := 0; i <= len(t); i++ {
		token := "," // the end of the tag ends a sum too
		if i < len(t) {
			token = strings.TrimSpace(t[i])
		}
		sum := &sums[len(sums)-1]
		switch token {
		case "(", "[", "{":
			sums = append(sums, nil)
		case "+":
			*sum = append(*sum, i-1)
		case ")", "]", "}", ",", ":", "=", "!", "<", ">", "if", "else", "and", "or", "not", "in":
			t.escapeTerms(append(*sum, i-1))
			*sum = nil
			if len(sums) > 1 && strings.Contains(")]}", token) {
				sums = sums[:len(sums)-1]
			}
		}
	}
}

// escapeTerms escapes the plain terms of a sum that has a safe one. ends holds their last tokens.
func (t tokens) escapeTerms(ends []int) {
	marked := func(end int) bool {
		return t.are(end-1, "|", "safe") || t.are(end-1, "|", "e") || t.are(end-1, "|", "escape")
	}
	if !slices.ContainsFunc(ends, marked) {
		return
	}
	for _, end := range ends {
		if end >= 0 && !marked(end) {
			t[end] += "|e"
		}
	}
}
