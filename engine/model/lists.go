package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// nth returns zero beyond the end of a list.
func nth[T any](list []T, i int) (element T) {
	if i < len(list) {
		return list[i]
	}
	return element
}

// listOf returns a list for a config. One for too many layers is cut short, and the config is then refused.
func listOf[T any](layers int, of func(layer int) T) []T {
	list := make([]T, min(max(layers, 0), maxLayers))
	for i := range list {
		list[i] = of(i)
	}
	return list
}

// twoKinds returns a list that has one kind for the layers that pass a test, and another for the rest.
func twoKinds(layers int, test func(layer int) bool, passing, others string) []string {
	return listOf(layers, func(i int) string {
		if test(i) {
			return passing
		}
		return others
	})
}

// respell returns a list of layer types in today's words. It keeps what it does not know, for the check to name.
func respell[T comparable](list []T, words map[T]string) (kinds []string) {
	for _, word := range list {
		kinds = append(kinds, cmp.Or(words[word], fmt.Sprint(word)))
	}
	return kinds
}

// numberList is an array of numbers, or a text of them with commas between.
type numberList []int

func (l *numberList) UnmarshalJSON(data []byte) error {
	if text, quoted := strings.CutPrefix(string(data), `"`); quoted {
		data = []byte("[" + strings.TrimRight(text, `", `) + "]")
	}
	if json.Unmarshal(data, (*[]int)(l)) != nil {
		return errors.New("moe_layers_enum is not a list of layers' numbers")
	}
	return nil
}

// letterList is an array of texts, or a text with a letter for each.
type letterList []string

func (l *letterList) UnmarshalJSON(data []byte) error {
	var letters string
	if json.Unmarshal(data, &letters) != nil || letters == "" {
		return json.Unmarshal(data, (*[]string)(l))
	}
	*l = strings.Split(letters, "")
	return nil
}
