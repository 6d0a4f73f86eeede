package server

import (
	"cmp"
	"encoding/json/jsontext"
	"slices"
	"strings"
)

// unused is a field that changes nothing in a reply, such as a user's name.
type unused = jsontext.Value

// given reports whether a raw field is there and not null.
func given(value jsontext.Value) bool { return len(value) > 0 && value.Kind() != 'n' }

// oneOrMany is a value, or a list of them.
type oneOrMany[T any] []T

func (list *oneOrMany[T]) UnmarshalJSON(data []byte) error {
	if kind := jsontext.Value(data).Kind(); kind == '[' || kind == 'n' {
		return decode(data, (*[]T)(list), "")
	}
	*list = make([]T, 1)
	return decode(data, &(*list)[0], "")
}

// stopStrings leaves out the empty ones, which some clients send for none.
func stopStrings(all []string) []string {
	return slices.DeleteFunc(all, func(s string) bool { return s == "" })
}

func valueOf[T any](optional *T) T { return *cmp.Or(optional, new(T)) }

// within checks a number that may be absent.
func within[T cmp.Ordered](param string, number *T, least, most T) error {
	if number != nil && (*number < least || *number > most) {
		return invalid(param, "it is %v; it must be from %v to %v", *number, least, most)
	}
	return nil
}

// among checks a word that may be absent.
func among(param, word string, known ...string) error {
	if word != "" && !slices.Contains(known, word) {
		return invalid(param, "it is %.40q; use %s", word, strings.Join(known, " or "))
	}
	return nil
}
