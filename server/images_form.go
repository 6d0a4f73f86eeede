package server

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"errors"
	"image"
	"io"
	"math"
	"mime/multipart"
	"net/http"
	"slices"
	"strings"

	"exoc/engine/diffusion"
	"exoc/engine/diffusion/picture"
)

// readForm is read for a multipart form, whose fields stand for those of JSON.
func (x *exchange) readForm(r *imageRequest) error {
	fields := object{}
	err := x.receive(MaxFormBytes, func() error {
		form, err := x.r.MultipartReader()
		if err != nil {
			return invalid("body", "it must be multipart/form-data, with the picture as a file in the field image")
		}
		for parts := 0; ; parts++ {
			part, err := form.NextPart()
			if errors.Is(err, io.EOF) {
				_, err = io.Copy(io.Discard, x.r.Body) // only after the body's end is a client's leaving noticed
				return err
			} else if err != nil {
				return err
			} else if parts == MaxFormParts {
				return invalid("body", "it has more than %d parts; send fewer", MaxFormParts)
			} else if err := x.readPart(part, r, fields); err != nil {
				return err
			}
		}
	})
	if err != nil {
		return err
	}
	body, err := encode(fields)
	if err != nil {
		return err
	}
	return x.fill(r, body)
}

func (x *exchange) readPart(part *multipart.Part, r *imageRequest, fields object) error {
	name, _, _ := strings.Cut(part.FormName(), "[")
	switch name {
	case "mask", "markup":
		return noMask(name)
	case "image":
		if len(r.inputs) == diffusion.MaxInputs {
			return invalid(name, "no model edits more than %d pictures at once; send fewer", diffusion.MaxInputs)
		}
		input, err := x.readPicture(part)
		r.inputs = append(r.inputs, input)
		return err
	}
	text, err := io.ReadAll(io.LimitReader(part, MaxImagePromptBytes+1))
	switch {
	case err != nil || len(text) == 0:
		return err
	case len(text) > MaxImagePromptBytes:
		return invalid("body", "the field %.40q has more than %d KiB; shorten it", name, MaxImagePromptBytes>>10)
	case name == "stream":
		text = bytes.ToLower(text) // Python writes True
	}
	if slices.Contains([]string{"n", "stream", "partial_images", "output_compression", "advanced_params"}, name) && jsontext.Value(text).IsValid() {
		fields[name] = jsontext.Value(text)
	} else {
		fields[name] = strings.ReplaceAll(string(text), "\r\n", "\n") // as it was before a browser sent it
	}
	return nil
}

// readPicture decodes one at a time, since a photo takes hundreds of megabytes. It keeps no more pixels than a model can see.
func (x *exchange) readPicture(part io.Reader) (*image.RGBA, error) {
	file, err := io.ReadAll(part)
	if err != nil {
		return nil, err
	}
	defer x.awaitBody() // the wait here is not the client's
	select {
	case x.server.images.decoding <- struct{}{}:
		defer func() { <-x.server.images.decoding }()
	case <-x.ctx.Done():
		return nil, failureOf(context.Cause(x.ctx), statusCancelled)
	}
	input, err := picture.Decode(bytes.NewReader(file))
	if err != nil {
		f := invalid("image", "%v", err)
		if errors.Is(err, picture.ErrTooLarge) {
			f.status = http.StatusRequestEntityTooLarge
		}
		return nil, f
	}
	width, height := float64(input.Rect.Dx()), float64(input.Rect.Dy())
	scale := min(math.Sqrt(diffusion.MaxPixels/(width*height)), 1)
	return picture.Resize(input, image.Pt(int(math.Ceil(width*scale)), int(math.Ceil(height*scale))), picture.Lanczos), nil
}
