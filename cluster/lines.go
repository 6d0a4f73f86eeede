package cluster

import (
	"bufio"
	"bytes"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"image"
	"io"
	"net/http"
)

// A value is sent as a line of JSON. A picture stands in that as its size, and its pixels follow the line as they are.

// maxRequestBytes has room for the longest prompt, as a conversation, as text and as tokens. It also bounds the pictures of any line.
const maxRequestBytes = 256 << 20

const pixelBytes = 4

// wire keeps nil apart from null, and takes a model's text as it is.
var wire = json.JoinOptions(json.OmitZeroStructFields(true), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true), jsonv1.FormatDurationAsNano(true))

// lineSender returns what sends one value after another.
func lineSender(w io.Writer) func(any) error {
	var pictures []*image.RGBA
	options := json.JoinOptions(wire, json.WithMarshalers(json.MarshalToFunc(func(e *jsontext.Encoder, p *image.RGBA) error {
		pictures = append(pictures, p)
		return json.MarshalEncode(e, p.Rect.Size())
	})))
	return func(value any) error {
		pictures = nil
		line, err := json.Marshal(value, options)
		if err != nil {
			return err
		}
		data := bytes.NewBuffer(append(line, '\n'))
		for _, p := range pictures {
			width := pixelBytes * p.Rect.Dx()
			data.Grow(width * p.Rect.Dy())
			for y := range p.Rect.Dy() {
				data.Write(p.Pix[y*p.Stride:][:width])
			}
		}
		_, err = data.WriteTo(w)
		if flusher, ok := w.(http.Flusher); ok {
			flusher.Flush()
		}
		return err
	}
}

func sendLine(w io.Writer, value any) error { return lineSender(w)(value) }

// readLines returns io.EOF at the end, unless take has an error first.
func readLines[T any](r io.Reader, take func(T) error) error {
	var pictures []*image.RGBA
	var room int // in pixels
	options := json.JoinOptions(wire, json.WithUnmarshalers(json.UnmarshalFromFunc(func(d *jsontext.Decoder, p *image.RGBA) error {
		var size image.Point
		if err := json.UnmarshalDecode(d, &size); err != nil {
			return err
		} else if min(size.X, size.Y) < 1 || size.X > room/size.Y {
			return fmt.Errorf("there is no room for a picture of %dx%d", size.X, size.Y)
		}
		*p, pictures, room = *image.NewRGBA(image.Rectangle{Max: size}), append(pictures, p), room-size.X*size.Y
		return nil
	})))
	for lines := bufio.NewReader(r); ; {
		var value T
		pictures, room = nil, maxRequestBytes/pixelBytes
		line, err := lines.ReadBytes('\n')
		if err == nil {
			err = json.Unmarshal(line, &value, options)
		}
		for i := 0; i < len(pictures) && err == nil; i++ {
			_, err = io.ReadFull(lines, pictures[i].Pix)
		}
		if err == nil {
			err = take(value)
		}
		if err != nil {
			return err
		}
	}
}
