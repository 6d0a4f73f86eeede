package chat

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"strconv"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

const byteOrderMark = "\uFEFF"

// utf8Text returns a file's bytes without their byte-order mark.
func utf8Text(data []byte) ([]byte, error) {
	if !utf8.Valid(data) {
		return nil, errors.New("it is not UTF-8 text; save it as UTF-8")
	}
	return bytes.TrimPrefix(data, []byte(byteOrderMark)), nil
}

// readVariables reads a JSON object as Python does: keys keep their order, a repeated key keeps its
// last value, and integers stay apart from floats. Only integers beyond 64 bits differ, as floats.
func readVariables(data []byte) (map[string]jinja.Value, error) {
	data, err := utf8Text(data)
	if err != nil {
		return nil, err
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true))
	if decoder.PeekKind() != '{' {
		return nil, errors.New(`they must be a JSON object, such as {"messages": [...]}`)
	}
	object, err := readValue(decoder)
	if err != nil {
		return nil, err
	}
	end := decoder.InputOffset()
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("more text follows the JSON object, which ends at byte %d", end)
	}
	return object.AsDict().Data, nil
}

func readValue(decoder *jsontext.Decoder) (jinja.Value, error) {
	token, err := decoder.ReadToken()
	if err != nil {
		return jinja.Undefined(), err
	}
	if decoder.StackDepth() > MaxNesting {
		return jinja.Undefined(), fmt.Errorf("they nest more than %d deep at byte %d", MaxNesting, decoder.InputOffset())
	}
	switch token.Kind() {
	case '{':
		return readObject(decoder)
	case '[':
		return readArray(decoder)
	case '"':
		return jinja.NewString(token.String()), nil
	case '0':
		return number(token.String()), nil
	case 't', 'f':
		return jinja.NewBool(token.Bool()), nil
	default:
		return jinja.None(), nil
	}
}

func readObject(decoder *jsontext.Decoder) (jinja.Value, error) {
	object := jinja.NewDict()
	for decoder.PeekKind() != '}' {
		key, err := readValue(decoder) // the decoder allows only a string here
		if err != nil {
			return jinja.Undefined(), err
		}
		value, err := readValue(decoder)
		if err != nil {
			return jinja.Undefined(), err
		}
		object.AsDict().Set(key.AsString(), value)
	}
	_, err := decoder.ReadToken()
	return object, err
}

func readArray(decoder *jsontext.Decoder) (jinja.Value, error) {
	var items []jinja.Value
	for decoder.PeekKind() != ']' {
		item, err := readValue(decoder)
		if err != nil {
			return jinja.Undefined(), err
		}
		items = append(items, item)
	}
	_, err := decoder.ReadToken()
	return jinja.NewList(items), err
}

func number(literal string) jinja.Value {
	if n, err := strconv.ParseInt(literal, 10, 64); err == nil {
		return jinja.NewInt(n)
	}
	f, _ := strconv.ParseFloat(literal, 64) // out of range gives infinity, as in Python
	return jinja.NewFloat(f)
}
