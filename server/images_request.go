package server

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"image"
	"math/rand/v2"
	"net/http"
	"strings"

	"exoc/engine/diffusion"
	"exoc/engine/diffusion/picture"
)

// imageRequest has the fields of OpenAI and of exo, for both making and editing.
type imageRequest struct {
	Model       string         `json:"model"`
	Prompt      string         `json:"prompt"`
	N           *int           `json:"n"`
	Size        string         `json:"size"`
	Quality     string         `json:"quality"`
	Format      picture.Format `json:"output_format"`
	Compression *int           `json:"output_compression"`
	Delivery    string         `json:"response_format"`
	Background  string         `json:"background"`
	Stream      bool           `json:"stream"`
	Partials    int            `json:"partial_images"`
	Advanced    imageSettings  `json:"advanced_params"`
	// Events is exoc's own. It overrules what forOpenAI would guess.
	Events string `json:"event_format"`

	Moderation unused `json:"moderation"`
	Style      unused `json:"style"`
	Complexity unused `json:"complexity"`
	Fidelity   unused `json:"input_fidelity"`
	User       unused `json:"user"`
	Safety     unused `json:"safety_identifier"`

	// These are refused.
	Frames    jsontext.Value `json:"frame_count"`
	FrameTime jsontext.Value `json:"frame_duration_ms"`
	SVG       jsontext.Value `json:"svg"`
	Image     jsontext.Value `json:"image"`
	Images    jsontext.Value `json:"images"`
	Mask      jsontext.Value `json:"mask"`

	inputs []*image.RGBA
}

type imageSettings struct {
	Seed      *uint64                   `json:"seed"`
	Steps     *int                      `json:"num_inference_steps"`
	Guidance  *float32                  `json:"guidance"`
	Negative  string                    `json:"negative_prompt"`
	SyncSteps *int                      `json:"num_sync_steps"`
	Unknown   map[string]jsontext.Value `json:",embed"`
}

// forOpenAI reports whether a client expects OpenAI's events and errors. Others get exo's, whose clients do not name themselves.
func (r *imageRequest) forOpenAI(header http.Header) bool {
	if r.Events != "" {
		return r.Events == "openai"
	}
	return header.Get("X-Stainless-Lang") != "" || strings.Contains(strings.ToLower(header.Get("User-Agent")), "openai") ||
		r.Model != "" && vendorName.MatchString(r.Model)
}

// qualityAliases are those of OpenAI's levels that exo lacks.
var qualityAliases = map[string]string{"": "medium", "auto": "medium", "standard": "medium", "hd": "high", "xhigh": "high", "max": "high"}

// check finds what no model would take, fills in defaults, and returns the request for the first picture.
func (r *imageRequest) check() (first diffusion.Request, err error) {
	a := r.Advanced
	for name := range a.Unknown {
		return first, invalid("advanced_params", "%.40q is not known; use seed, num_inference_steps, guidance, negative_prompt or num_sync_steps", name)
	}
	switch {
	case given(r.Frames) || given(r.FrameTime) || given(r.SVG):
		return first, invalid("output_format", "no model here makes GIF or SVG files; leave out their settings")
	case given(r.Mask):
		return first, noMask("mask")
	case given(r.Image) || given(r.Images):
		return first, invalid("image", "send a picture to edit as a file in a multipart form, to /v1/images/edits")
	case len(r.Prompt)+len(a.Negative) > MaxImagePromptBytes:
		return first, invalid("prompt", "it has more than %d KiB; shorten it", MaxImagePromptBytes>>10)
	}
	if r.Format, err = picture.ParseFormat(string(cmp.Or(r.Format, picture.PNG))); err != nil {
		return first, invalid("output_format", "%v", err)
	}
	r.N, r.Quality = cmp.Or(r.N, new(1)), cmp.Or(qualityAliases[r.Quality], r.Quality)
	first = diffusion.Request{
		Prompt: r.Prompt, Negative: a.Negative, Inputs: r.inputs, Quality: r.Quality, Seed: *cmp.Or(a.Seed, new(uint64(rand.Uint32()))),
		Steps: valueOf(a.Steps), Guidance: valueOf(a.Guidance), SyncSteps: valueOf(a.SyncSteps),
	}
	if r.Size != "" && r.Size != "auto" {
		size := &first.Size
		if _, err := fmt.Sscanf(r.Size+"\n", "%dx%d\n", &size.X, &size.Y); err != nil || min(size.X, size.Y) < 1 {
			return first, invalid("size", "it is %.40q; use auto, or a width and a height such as 1024x768", r.Size)
		}
	}
	return first, cmp.Or(
		within("n", r.N, 1, MaxImages), within("partial_images", &r.Partials, 0, diffusion.MaxSteps), within("output_compression", r.Compression, 0, 100),
		within("advanced_params.num_inference_steps", a.Steps, 1, diffusion.MaxSteps), within("advanced_params.num_sync_steps", a.SyncSteps, 1, diffusion.MaxSteps),
		within("advanced_params.guidance", a.Guidance, 1, diffusion.MaxGuidance),
		among("quality", r.Quality, diffusion.Qualities...), among("response_format", r.Delivery, "b64_json", "url"),
		among("background", r.Background, "auto", "opaque"), among("event_format", r.Events, "openai", "exo"),
	)
}

func noMask(param string) error {
	return invalid(param, "no model here edits through one; leave it out, and say in the prompt what is to change")
}
