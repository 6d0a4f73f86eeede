package token

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxAddedBytes bounds the work that matching does at each byte of a text.
const maxAddedBytes = 512

// An addedToken is matched in the text before it is split into words.
type addedToken struct {
	Content    string `json:"content"`
	Special    bool   `json:"special"`
	Normalized bool   `json:"normalized"`  // matched after normalizing, and normalized itself
	SingleWord bool   `json:"single_word"` // not matched inside a word
	LeftStrip  bool   `json:"lstrip"`      // swallows the white space before it
	RightStrip bool   `json:"rstrip"`      // and after it

	id      int32
	pattern string // what is matched, and what it decodes to
}

type addedTokens struct {
	byID            map[int32]addedToken
	byContent       map[string]int32
	end             int32 // one more than the highest id
	raw, normalized matcher
}

// addToken needs the normalizers in place.
func (t *Tokenizer) addToken(id int32, token addedToken) error {
	a := &t.added
	token.id, token.pattern = id, token.Content
	matcher := &a.raw
	if token.Normalized {
		token.pattern, matcher = t.normalize(token.Content), &a.normalized
	}
	if token.pattern == "" || len(token.pattern) > maxAddedBytes {
		return fmt.Errorf("added token %d has %d bytes; it must have from 1 to %d", id, len(token.pattern), maxAddedBytes)
	}
	if a.byID == nil {
		a.byID, a.byContent = map[int32]addedToken{}, map[string]int32{}
	}
	a.byID[id], a.byContent[token.Content], a.end = token, id, max(a.end, id+1)
	matcher.insert(&token)
	return nil
}

// matcher is a trie over the bytes of added tokens.
type matcher struct {
	roots [256]*node
}

type node struct {
	labels   string // labels[i] leads to children[i]
	children []*node
	token    *addedToken // the one that ends here, if any
}

func (m *matcher) insert(token *addedToken) {
	root := &m.roots[token.pattern[0]]
	if *root == nil {
		*root = &node{}
	}
	n := *root
	for at := 1; at < len(token.pattern); at++ {
		if n.child(token.pattern[at]) == nil {
			n.labels += token.pattern[at : at+1]
			n.children = append(n.children, &node{})
		}
		n = n.child(token.pattern[at])
	}
	n.token = token
}

func (n *node) child(label byte) *node {
	if i := strings.IndexByte(n.labels, label); i >= 0 {
		return n.children[i]
	}
	return nil
}

// longest returns the longest token that text starts with, or nil.
func (m *matcher) longest(text string) (token *addedToken) {
	for n, at := m.roots[text[0]], 1; n != nil; n, at = n.child(text[at]), at+1 {
		if n.token != nil {
			token = n.token
		}
		if at == len(text) {
			break
		}
	}
	return token
}

// split emits the added tokens in text and the parts between them, in order. No part is empty.
func (m *matcher) split(text string, emitAdded func(int32), emitText func(string)) {
	done := 0     // text before this has been emitted
	spaceEnd := 0 // of the last white space that was swallowed, so that none is scanned twice
	for at := 0; at < len(text); {
		token := m.longest(text[at:])
		if token == nil {
			at++
			continue
		}
		start, end := at, at+len(token.pattern)
		at = end
		if token.SingleWord && touchesWord(text[:start], text[end:]) {
			continue
		}
		if token.LeftStrip {
			start = done + len(strings.TrimRightFunc(text[done:max(done, start)], unicode.IsSpace))
		}
		if token.RightStrip {
			spaceEnd = len(text) - len(strings.TrimLeftFunc(text[max(end, spaceEnd):], unicode.IsSpace))
			end = spaceEnd
		}
		if done < start {
			emitText(text[done:start])
		}
		if start < end {
			emitAdded(token.id)
		}
		done = end
	}
	if done < len(text) {
		emitText(text[done:])
	}
}

func touchesWord(before, after string) bool {
	last, _ := utf8.DecodeLastRuneInString(before)
	first, _ := utf8.DecodeRuneInString(after)
	return isWordCharacter(last) || isWordCharacter(first)
}
