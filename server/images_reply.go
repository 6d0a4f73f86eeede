package server

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"image"
	"maps"
	"time"

	"exoc/engine/diffusion"
	"exoc/engine/diffusion/picture"
)

// deliver returns the field that holds a picture, or that links to it.
func (j *imageJob) deliver(p *image.RGBA, link bool) (object, error) {
	var file bytes.Buffer
	quality := 0
	if j.Compression != nil {
		if quality = max(*j.Compression, 1); j.Format != picture.JPEG && quality < 100 {
			j.x.warnOnce([]string{"output_compression changes only JPEG files; PNG and WebP are written without loss"})
		}
	}
	if err := picture.Encode(&file, p, j.Format, quality); err != nil {
		return nil, err
	} else if !link {
		return object{"b64_json": file.Bytes()}, nil
	}
	id := rand.Text()
	j.x.server.images.files.put(id, imageFile{"image/" + string(j.Format), bytes.Clone(file.Bytes())}, file.Len())
	return object{"url": j.x.imageURL(id)}, nil
}

// described adds what OpenAI says of every picture.
func (j *imageJob) described(fields object) object {
	fields["background"], fields["output_format"], fields["quality"] = "opaque", j.Format, j.Quality
	fields["size"] = fmt.Sprintf("%dx%d", j.first.Size.X, j.first.Size.Y)
	return fields
}

// usage counts the tokens of so many pictures. A Painter does not tell those of its input.
func (j *imageJob) usage(pictures int) object {
	unit := j.painter.Describe().Unit
	tokens := pictures * j.first.Size.X * j.first.Size.Y / (unit * unit)
	return object{"input_tokens": 0, "input_tokens_details": object{"image_tokens": 0, "text_tokens": 0}, "output_tokens": tokens, "total_tokens": tokens}
}

func (j *imageJob) reply() error {
	var took time.Duration
	data := make([]object, *j.N)
	for i := range data {
		result, err := j.paint(i, nil)
		if err != nil {
			return err
		}
		delivered, err := j.deliver(result.Picture, j.Delivery == "url")
		if err != nil {
			return err
		}
		data[i], took = object{"b64_json": nil, "url": nil, "revised_prompt": nil, "seed": j.seed(i)}, took+result.Encoding+result.Denoising+result.Decoding
		maps.Copy(data[i], delivered)
	}
	body := j.described(object{"created": j.x.began.Unix(), "data": data, "usage": j.usage(*j.N)})
	if j.bench {
		e, _ := j.x.findModel(j.x.modelName) // one that has gone takes no memory
		body["power_usage"], body["generation_stats"] = nil, object{
			"total_generation_time": took.Seconds(), "seconds_per_step": took.Seconds() / float64(*j.N*j.first.Steps), // as exo has it, with all phases
			"num_inference_steps": j.first.Steps, "num_images": *j.N, "image_width": j.first.Size.X, "image_height": j.first.Size.Y,
			"peak_memory_usage": object{"inBytes": e.resident},
		}
	}
	return j.x.reply(body)
}

// stream sends OpenAI's events or exo's. Both get each step as a comment.
func (j *imageJob) stream(official bool) error {
	x, done, send := j.x, []byte("data: [DONE]\n\n"), j.exoEvent
	if official {
		send = j.openAIEvent
	}
	s, err := x.openEvents(func(f *failure) {
		if x.stream.event("", x.route.api.errorBody(f)) == nil && !official {
			_ = x.stream.write(done)
		}
	})
	if err != nil {
		return err
	}
	for i := range *j.N {
		shown := 0
		show := func(p *image.RGBA, final bool) error {
			delivered, err := j.deliver(p, final && j.Delivery == "url")
			if shown++; err != nil {
				return err
			}
			return send(delivered, i, shown-1, final)
		}
		result, err := j.paint(i, func(e diffusion.Event) error {
			if err := s.comment("progress", object{"image_index": i, "phase": e.Phase, "step": e.Done, "steps": e.Steps}); err != nil || e.Partial == nil {
				return err
			}
			return show(e.Partial, false)
		})
		if err != nil {
			return err
		} else if err := show(result.Picture, true); err != nil {
			return err
		}
	}
	return s.write(done)
}

func (j *imageJob) openAIEvent(event object, index, partial int, final bool) error {
	name := "image_generation"
	if j.edits {
		name = "image_edit"
	}
	if final {
		name, event["usage"], event["seed"] = name+".completed", j.usage(1), j.seed(index)
	} else {
		name, event["partial_image_index"] = name+".partial_image", partial
	}
	event["type"], event["created_at"], event["image_index"] = name, time.Now().Unix(), index
	return j.x.stream.event(name, j.described(event))
}

func (j *imageJob) exoEvent(delivered object, index, partial int, final bool) error {
	event := object{"image_index": index, "format": j.Format, "data": delivered}
	if final {
		event["type"], event["seed"] = "final", j.seed(index)
	} else {
		event["type"], event["partial_index"], event["total_partials"] = "partial", partial, j.first.Partials
	}
	return j.x.stream.event("", event)
}
