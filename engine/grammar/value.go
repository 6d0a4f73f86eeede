package grammar

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

// A value is a part of a schema's document.
type value struct {
	id      int
	kind    jsontext.Kind
	text    string   // of a string, a number or a literal
	members []*value // of an object or an array, in order
	byName  map[string]*value
	name    string // its key or index in parent
	parent  *value
}

func parseDocument(data []byte) (*value, error) {
	decoder, count := jsontext.NewDecoder(bytes.NewReader(data)), 0
	var read func(parent *value, name string) (*value, error)
	read = func(parent *value, name string) (*value, error) {
		token, err := decoder.ReadToken()
		if err != nil {
			return nil, err
		}
		if decoder.StackDepth() > maxDepth {
			return nil, fmt.Errorf("it nests deeper than the limit of %d; move its inner parts to $defs", maxDepth)
		}
		count++
		v := &value{id: count, kind: token.Kind(), text: token.String(), name: name, parent: parent}
		if v.kind != '{' && v.kind != '[' {
			return v, nil
		}
		v.byName = map[string]*value{}
		for decoder.PeekKind() != '}' && decoder.PeekKind() != ']' {
			name := strconv.Itoa(len(v.members))
			if v.kind == '{' {
				if token, err = decoder.ReadToken(); err != nil {
					return nil, err
				}
				name = token.String()
			}
			member, err := read(v, name)
			if err != nil {
				return nil, err
			}
			v.members, v.byName[name] = append(v.members, member), member
		}
		_, err = decoder.ReadToken()
		return v, err
	}
	root, err := read(nil, "")
	if err != nil {
		return nil, err
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, errors.New("more text follows it")
	}
	return root, nil
}

// get returns a member, or nil. So does a nil value.
func (v *value) get(name string) *value {
	if v == nil {
		return nil
	}
	return v.byName[name]
}

func (v *value) is(kind jsontext.Kind) bool { return v != nil && v.kind == kind }

func (v *value) path() string {
	if v == nil || v.parent == nil {
		return "#"
	}
	return v.parent.path() + "/" + string(jsontext.Pointer("").AppendToken(v.name)[1:])
}

// refuse makes an error about the keyword whose value is v.
func (v *value) refuse(reason string) error {
	return refusal{v.name, v.parent, reason}
}

// maxNumberBytes is enough to write out any float64's whole part.
const maxNumberBytes = 320

// number returns nil for anything but a number of sane size.
func (v *value) number() *big.Rat {
	_, exponent, _ := strings.Cut(strings.ToLower(v.text), "e")
	if v.kind != '0' || len(v.text) > maxNumberBytes || len(strings.TrimLeft(exponent, "+-0")) > 3 {
		return nil
	}
	n, _ := new(big.Rat).SetString(v.text)
	return n
}

// identity is the same for values that JSON Schema holds equal.
func (v *value) identity() string {
	switch v.kind {
	case '"':
		return strconv.Quote(v.text)
	case '0':
		if n := v.number(); n != nil {
			return n.RatString()
		}
	case '{', '[':
		var members []string
		for _, m := range v.members {
			members = append(members, strconv.Quote(m.name)+m.identity())
		}
		slices.Sort(members)
		return v.text + strings.Join(members, ",") + ")"
	}
	return v.text
}

// A typeSet has JSON Schema's types. Numbers are split, so that no two types overlap.
type typeSet uint8

const (
	nulls typeSet = 1 << iota
	booleans
	integers
	fractions
	texts
	arrays
	objects
	numbers  = integers | fractions
	allTypes = objects<<1 - 1
)

var typeNames = map[string]typeSet{
	"null": nulls, "boolean": booleans, "integer": integers, "number": numbers, "string": texts, "array": arrays, "object": objects,
}

var kindTypes = map[jsontext.Kind]typeSet{'n': nulls, 't': booleans, 'f': booleans, '"': texts, '[': arrays, '{': objects}

// typeOf returns no type for a number that is too large to read.
func (v *value) typeOf() typeSet {
	switch n := v.number(); {
	case n == nil:
		return kindTypes[v.kind]
	case n.IsInt():
		return integers
	}
	return fractions
}

// cost is the work of comparing v or writing it out.
func (v *value) cost() int {
	units := 10*edgeCost + len(v.name) + len(v.text)
	for _, member := range v.members {
		units += member.cost()
	}
	return units
}
