package model

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// keys is a JSON object.
type keys map[string]json.RawMessage

func (k keys) has(key string) bool { return k[key] != nil && string(k[key]) != "null" }

// decode fills the fields that have a key, and leaves the others.
func (k keys) decode(into any) error {
	data, err := json.Marshal(k)
	return cmp.Or(err, json.Unmarshal(data, into))
}

// decodeEach fills the variable of each key that is there.
func (k keys) decodeEach(variables map[string]any) error {
	for _, key := range slices.Sorted(maps.Keys(variables)) {
		if k.has(key) {
			if err := json.Unmarshal(k[key], variables[key]); err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
		}
	}
	return nil
}

// checkAssumed takes the values that are assumed for some keys.
func (k keys) checkAssumed(kind string, assumed map[string][]string) error {
	for _, key := range slices.Sorted(maps.Keys(assumed)) {
		var values []json.RawMessage
		if k.has(key) && json.Unmarshal(k[key], &values) != nil {
			values = append(values, k[key])
		}
		for _, value := range values {
			if !slices.Contains(assumed[key], string(value)) {
				return fmt.Errorf("the config's %s has %.40q, which is not supported in %s models; exoc runs those with %s",
					key, strings.Trim(string(value), `"`), kind, assumed[key][0])
			}
		}
	}
	return nil
}
