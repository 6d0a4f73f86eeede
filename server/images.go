package server

import (
	"cmp"
	"context"
	"time"

	"exoc/engine/diffusion"
)

var imageRoutes = []route{
	{"POST /v1/images/generations", &openAI, imageRoute{}.answer},
	{"POST /v1/images/edits", &openAI, imageRoute{edits: true}.answer},
	{"POST /v1/images/variations", &openAI, func(*exchange) error {
		return notFound("no model here makes variations without a prompt; use /v1/images/edits")
	}},
	{"POST /bench/images/generations", &exoAPI, imageRoute{bench: true}.answer},
	{"POST /bench/images/edits", &exoAPI, imageRoute{edits: true, bench: true}.answer},
	{"GET /images", &exoAPI, listImages},
	{"GET /v1/images", &exoAPI, listImages},
	{"GET /images/{id}", &imageLinks, sendImage},
	{"GET /v1/images/{id}", &imageLinks, sendImage},
}

// imageMemory is what the image routes share between requests.
type imageMemory struct {
	// jobs has a place for each request under way, and decoding for the one that decodes a picture.
	jobs, decoding chan struct{}
	files          keeper[imageFile]
	traces         keeper[[]span]
}

func newImageMemory() *imageMemory {
	return &imageMemory{
		jobs: make(chan struct{}, MaxImageJobs), decoding: make(chan struct{}, 1),
		files: keeper[imageFile]{life: time.Hour, room: KeptImageBytes}, traces: keeper[[]span]{life: 24 * time.Hour, room: 16 << 20},
	}
}

type imageRoute struct{ edits, bench bool }

// imageJob is a request for pictures.
type imageJob struct {
	imageRoute
	imageRequest
	x       *exchange
	painter diffusion.Painter
	// first is settled. The other pictures differ in their seeds.
	first diffusion.Request
	trace tracer
}

func (route imageRoute) answer(x *exchange) error {
	j := &imageJob{imageRoute: route, x: x}
	err := j.prepare()
	official := j.forOpenAI(x.r.Header)
	if !official {
		x.route.api = &exoAPI
	}
	if err != nil {
		return err
	}
	defer j.trace.keep(x)
	if j.Stream && !j.bench && (official || j.Partials > 0) { // exo streams only for partial pictures
		return j.stream(official)
	} else if j.Partials > 0 {
		x.warnOnce([]string{"a request has partial_images but is not streamed, so none are made"})
	}
	j.first.Partials = 0
	return j.reply()
}

// prepare finds all that is wrong with a request, so it comes before a stream opens.
func (j *imageJob) prepare() (err error) {
	x := j.x
	select {
	case x.server.images.jobs <- struct{}{}:
		x.cleanUp = append(x.cleanUp, func() { <-x.server.images.jobs })
	default:
		return busy("%d requests for pictures are under way, and the server takes no more", MaxImageJobs)
	}
	if !j.edits {
		err = x.read(&j.imageRequest)
	} else if err = x.readForm(&j.imageRequest); err == nil && len(j.inputs) == 0 {
		err = invalid("image", "it is missing; send the picture to edit as a file")
	}
	if err != nil {
		return err
	} else if j.first, err = j.check(); err != nil {
		return err
	} else if j.painter, err = x.usePainter(j.Model); err != nil {
		return err
	}
	j.first.Partials = j.Partials
	j.first, err = j.painter.Describe().Settle(j.first)
	return blameRequest(err)
}

// usePainter is useModel for an image model.
func (x *exchange) usePainter(name string) (diffusion.Painter, error) {
	e, err := x.findModel(name)
	if err != nil {
		return nil, err
	} else if !e.image {
		return nil, invalid("model", "%s writes text, and makes no pictures; name an image model, such as FLUX.1 or Qwen-Image", e.Name)
	}
	painter, release, err := x.server.Models.usePainter(x.ctx, e)
	if err != nil {
		return nil, err
	}
	x.modelName, x.cleanUp = e.Name, append(x.cleanUp, release)
	return painter, nil
}

func (j *imageJob) seed(index int) uint64 { return j.first.Seed + uint64(index) }

// paint makes one of the pictures. tell may be nil.
func (j *imageJob) paint(index int, tell func(diffusion.Event) error) (diffusion.Result, error) {
	x, r := j.x, j.first
	r.Seed = j.seed(index)
	j.trace.begin("waiting", "waiting")
	defer j.trace.end()
	result, err := j.painter.Paint(x.ctx, r, func(e diffusion.Event) error {
		j.trace.end()
		defer j.trace.after(e)
		if tell == nil {
			return nil
		}
		return tell(e)
	})
	if err != nil {
		return result, cmp.Or(context.Cause(x.ctx), err)
	}
	x.server.metrics.painted(x.modelName, result)
	return result, nil
}
