package chat

import (
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	"strings"
	"testing"
	"time"

	"github.com/ardanlabs/jinja"
)

// same reports whether a value holds what encoding/json read.
func same(got jinja.Value, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		equal := got.IsDict() && got.AsDict().Len() == len(want)
		for key, item := range want {
			equal = equal && same(got.AsDict().Data[key], item)
		}
		return equal
	case []any:
		equal := got.IsList() && got.AsList().Len() == len(want)
		for i, item := range want {
			equal = equal && same(got.AsList().Get(i), item)
		}
		return equal
	case json.Number:
		if n, err := want.Int64(); err == nil {
			return got.IsInt() && got.AsInt() == n
		}
		f, _ := want.Float64()
		return got.IsFloat() && got.AsFloat() == f
	default:
		return got.Equals(jinja.FromGoValue(want))
	}
}

// FuzzTexts reads one text as a template, as a format of time, as a config and as variables.
func FuzzTexts(f *testing.F) {
	for _, seed := range []string{
		`{"a": [1, 2.0, -3e999, 18446744073709551616, null, true], "b": {"c": "\ud83d\ude00"}, "b": {}}`,
		"\uFEFF{}", `{"a": [}`, `{"a": 1,}`, `{1: 2}`, `{"a"}`, `{} x`, `[]`, `{"a": "\ud800"}`,
		`{{ a|safe + ('b' + c) }}{% if d is not iterable %}{# e #}`, "%-d %B", `{"chat_template": [{"name": "default", "template": "a"}], "bos_token": {"content": "b"}}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if source := newlines.Replace(string(data)); strings.Count(adapt(source+"."), "\n") != strings.Count(source, "\n") {
			t.Errorf("the lines of %q are numbered anew", source)
		}
		_, _ = strftime(time.Time{}, string(data))
		_, _ = new(config).parse(data), new(modelConfig).parse(data)
		got, err := readVariables(data)
		if err != nil && strings.Contains(err.Error(), "nest more than") {
			return
		}
		data = bytes.TrimPrefix(data, []byte(byteOrderMark))
		var want map[string]any
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber()
		valid := jsontext.Value(data).IsValid(jsontext.AllowDuplicateNames(true)) && decoder.Decode(&want) == nil && want != nil
		if valid != (err == nil) {
			t.Fatalf("valid is %v, but the error is %v", valid, err)
		}
		if !valid {
			return
		}
		object := jinja.NewDict()
		for name, value := range got {
			object.AsDict().Set(name, value)
		}
		if !same(object, want) {
			t.Errorf("got %v, want %v", object, want)
		}
	})
}
