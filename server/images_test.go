package server

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"image"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/openai/openai-go/v3"

	"exoc/engine/diffusion"
	"exoc/engine/diffusion/diffusiontest"
	"exoc/engine/diffusion/picture"
	"exoc/engine/native"
)

const turnedPhoto = "../testdata/images/photos/turned-6.jpg" // 13x19 once it is upright

// sketcher is a Painter whose pictures have their seed in their first level. Some prompts make it wait or fail.
type sketcher struct {
	diffusion.Painter
	diffusion.Description
	asked chan diffusion.Request
	left  chan struct{}
}

func (s *sketcher) Describe() diffusion.Description { return s.Description }

func (s *sketcher) Paint(ctx context.Context, r diffusion.Request, tell func(diffusion.Event) error) (diffusion.Result, error) {
	s.asked <- r
	p := image.NewRGBA(image.Rectangle{Max: r.Size})
	p.Pix = bytes.Repeat([]byte{byte(r.Seed), 0, 0, 255}, len(p.Pix)/4)
	err := tell(diffusion.Event{Phase: diffusion.Encoding, Steps: r.Steps})
	switch r.Prompt {
	case "wait":
		<-ctx.Done()
		s.left <- struct{}{}
		err = ctx.Err()
	case "fail":
		err = errors.New("a rank died")
	}
	for done := 0; done <= r.Steps && err == nil; done++ {
		e := diffusion.Event{Phase: diffusion.Denoising, Done: done, Steps: r.Steps}
		if done > 0 && done <= r.Partials {
			e.Partial = p
		}
		err = tell(e)
	}
	return diffusion.Result{Picture: p, Steps: r.Steps, Denoising: 6 * time.Second}, err
}

func serveSketcher(t *testing.T, inputs int) (*testServer, *sketcher) {
	p := &sketcher{asked: make(chan diffusion.Request, 64), left: make(chan struct{}, 64)}
	p.Description = diffusion.Description{Inputs: inputs, Steps: [3]int{2, 3, 5}, Guidance: 4, Negative: true, Unit: 16}
	s := &testServer{t: t, Server: must(New(Options{Models: must(OnePainter(t.Context(), emptyHub(t), tiny, p))}))}
	web := httptest.NewServer(s.Server)
	t.Cleanup(web.Close)
	s.url = web.URL
	return s, p
}

// formOf takes names and values in turn, and returns a body and its type.
func formOf(fields ...string) (string, string) {
	var body strings.Builder
	form := multipart.NewWriter(&body)
	for i := 0; i < len(fields); i += 2 {
		must(0, form.WriteField(fields[i], fields[i+1]))
	}
	must(0, form.Close())
	return body.String(), form.FormDataContentType()
}

func (s *testServer) edit(fields ...string) answer {
	body, contentType := formOf(fields...)
	return s.do("POST /v1/images/edits", body, "Content-Type", contentType)
}

func pictureIn(b64 string) *image.RGBA {
	return must(picture.Decode(base64.NewDecoder(base64.StdEncoding, strings.NewReader(b64))))
}

func expect(t *testing.T, what string, want string, got ...any) {
	t.Helper()
	if diff := cmp.Diff(want, strings.TrimSpace(fmt.Sprintln(got...))); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestOfficialClientMakesRealPictures(t *testing.T) {
	serve := func(t *testing.T, name string) *testServer {
		return setUp{model: diffusiontest.Folder(t, name), node: true, options: native.Options{Threads: 1}}.start(t)
	}
	seeded := map[string]any{"advanced_params": map[string]int{"seed": 7}}
	t.Run("generating", func(t *testing.T) {
		s := serve(t, "FLUX.1-schnell")
		p := openai.ImageGenerateParams{Model: "gpt-image-2", Prompt: "a fox", Size: "32x16", Quality: "high", PartialImages: openai.Int(2)}
		p.SetExtraFields(seeded)
		whole := must(s.chatClient().Images.Generate(t.Context(), p))
		var events []any
		stream := s.chatClient().Images.GenerateStreaming(t.Context(), p)
		for stream.Next() {
			e := stream.Current()
			events = append(events, e.Type, e.PartialImageIndex, pictureIn(e.B64JSON).Rect.Max, e.B64JSON == whole.Data[0].B64JSON)
		}
		expect(t, "the stream", "image_generation.partial_image 0 (32,16) false image_generation.partial_image 1 (32,16) false image_generation.completed 0 (32,16) true <nil>", append(events, stream.Err())...)
		listed := s.do("GET /models", "")
		expect(t, "the list", "[TextToImage] true", listed.at("data.0.tasks"), listed.at("data.0.loaded"))
		expect(t, "a prompt that the model finds too long", "400", s.do("POST /v1/images/generations", fmt.Sprintf(`{"size": "16x16", "prompt": %q}`, strings.Repeat("fox ", 900))).status)
	})
	t.Run("editing", func(t *testing.T) {
		s := serve(t, "Qwen-Image-Edit-2509")
		params := func() openai.ImageEditParams {
			p := openai.ImageEditParams{Prompt: "a fox", Size: "32x32", Quality: "low", PartialImages: openai.Int(1), OutputFormat: "webp"}
			p.Image.OfFileArray = []io.Reader{bytes.NewReader(must(os.ReadFile(turnedPhoto)))}
			return p
		}
		expect(t, "the size", "(32,32)", pictureIn(must(s.chatClient().Images.Edit(t.Context(), params())).Data[0].B64JSON).Rect.Max)
		var events []any
		stream := s.chatClient().Images.EditStreaming(t.Context(), params())
		for stream.Next() {
			events = append(events, stream.Current().Type, stream.Current().OutputFormat)
		}
		expect(t, "the stream", "image_edit.partial_image webp image_edit.completed webp <nil>", append(events, stream.Err())...)
	})
}

func TestExoClientsMakePictures(t *testing.T) {
	s, p := serveSketcher(t, 0)
	a := s.do("POST /bench/images/generations", `{"prompt": "a", "n": 2, "size": "32x16", "stream": true, "response_format": "url",
		"advanced_params": {"seed": 7, "num_inference_steps": 4, "guidance": 2.5, "negative_prompt": "b", "num_sync_steps": 1}}`)
	r := <-p.asked
	expect(t, "the request", "7 4 2.5 b 1", r.Seed, r.Steps, r.Guidance, r.Negative, r.SyncSteps)
	expect(t, "the stats", "1.5 12 <nil>", a.at("generation_stats.seconds_per_step"), a.at("generation_stats.total_generation_time"), a.at("data.1.b64_json"))
	id := s.do("GET /images", "").at("data.0.image_id")
	expect(t, "the link", s.url+"/v1/images/"+id, a.at("data.1.url"))
	for _, path := range []string{"GET /images/", "GET /v1/images/"} {
		file := s.do(path+id, "")
		expect(t, path, "image/png 8", file.header.Get("Content-Type"), must(picture.Decode(strings.NewReader(file.body))).Pix[0])
	}
	task := a.header.Get("X-Request-Id")
	trace := "GET /v1/traces/" + task
	expect(t, "the trace", task+" step 1 8 X", s.do("GET /v1/traces", "").at("traces.0.taskId"), s.do(trace, "").at("traces.2.name"),
		s.do(trace+"/stats", "").at("byRank.0.byCategory.denoising.count"), s.do(trace+"/raw", "").at("traceEvents.1.ph"))
	expect(t, "its deletion", "["+task+"] 404", s.do("POST /v1/traces/delete", `{"taskIds": ["`+task+`"]}`).at("deleted"), s.do(trace, "").status)
	expect(t, "the metric", "true", strings.Contains(s.do("GET /metrics", "").body, `exoc_image_steps_total{model="llama-f32"} 8`))

	data := func(fields string) (all []any) {
		body := s.do("POST /v1/images/generations", `{"size": "16x16", "stream": true, `+fields+`}`).body
		body = regexp.MustCompile(`(?m)^:.*\n|"b64_json":"[^"]+"|"seed":\d+,`).ReplaceAllString(body, "")
		return []any{strings.ReplaceAll(body, "\n\n", " ")}
	}
	expect(t, "the stream", `data: {"data":{},"format":"png","image_index":0,"partial_index":0,"total_partials":1,"type":"partial"} `+
		`data: {"data":{},"format":"png","image_index":0,"type":"final"} data: [DONE]`, data(`"prompt": "a", "quality": "low", "partial_images": 3`)...)
	expect(t, "a failed one", `data: {"error":{"code":500,"message":"a rank died","param":null,"type":"Internal Server Error"}} data: [DONE]`, data(`"prompt": "fail", "partial_images": 1`)...)
	expect(t, "one with no partial pictures", "application/json", s.do("POST /v1/images/generations", `{"size": "16x16", "stream": true, "prompt": "a"}`).header.Get("Content-Type"))
}

func TestEditForms(t *testing.T) {
	s, p := serveSketcher(t, 2)
	photo := string(must(os.ReadFile(turnedPhoto)))
	a := s.edit("image", photo, "image[]", photo, "prompt", "12\r\n3", "size", "16x16", "stream", "False", "n", "", "advanced_params", `{"seed": 3}`)
	if a.status != http.StatusOK {
		t.Fatal(a.body)
	}
	r := <-p.asked
	expect(t, "the request", "12\n3 3 2 (13,19)", r.Prompt, r.Seed, len(r.Inputs), r.Inputs[1].Rect.Max)
	for want, fields := range map[string][]string{
		"mask: no model": {"image", photo, "mask", photo}, "image: it is missing": {}, "GIF": {"image", "GIF89a"}, "cut short": {"image", photo[:len(photo)-9]},
		"advanced_params: it must be an object": {"image", photo, "advanced_params", "{seed"}, "n: it must be a whole": {"image", photo, "n", "two"},
		"takes up to 2": {"image", photo, "image", photo, "image", photo}, "64 parts": strings.Fields(strings.Repeat("a b ", MaxFormParts)),
	} {
		if a := s.edit(append(fields, "prompt", "a")...); a.status != http.StatusBadRequest || !strings.Contains(a.body, want) {
			t.Errorf("got %d %s, want %q", a.status, a.body, want)
		}
	}
}

func TestImageRefusals(t *testing.T) {
	s, _ := serveSketcher(t, 0)
	for fields, want := range map[string]string{
		`"n": 11`: "from 1 to 10", `"size": "16x16x"`: "size:", `"size": "0x0"`: "size:", `"size": "17x16"`: "multiples of 16", `"quality": "best"`: "quality:",
		`"output_format": "gif"`: "png, jpeg or webp", `"background": "transparent"`: "opaque", `"image": "data:"`: "multipart", `"prompt": " "`: "empty",
		`"advanced_params": {"steps": 1}`: "not known", `"advanced_params": {"guidance": 0}`: "from 1 to 20", `"advanced_params": {"seed": -1}`: "seed",
	} {
		if a := s.do("POST /v1/images/generations", `{"prompt": "a", `+fields+`}`); a.at("error.code") != "400" || !strings.Contains(a.body, want) {
			t.Errorf("%s: got %s, want %q", fields, a.body, want)
		}
	}
	_, err := s.chatClient().Images.Generate(t.Context(), openai.ImageGenerateParams{Prompt: "a", N: openai.Int(0)})
	refused, _ := errors.AsType[*openai.Error](err)
	expect(t, "OpenAI's error", "invalid_request_error n", refused.Type, refused.Param)
	chat := s.do("POST /v1/chat/completions", `{"messages": [{"role": "user", "content": "a"}]}`)
	expect(t, "a chat", "400 true", chat.status, strings.Contains(chat.body, "makes pictures"))
	text, _ := serveActor(t, Options{})
	a := text.do("POST /v1/images/generations", `{"prompt": "a"}`)
	expect(t, "a text model", "400 true", a.status, strings.Contains(a.body, "makes no pictures"))
}

func TestImageJobsAreBoundedAndEndWithTheirClients(t *testing.T) {
	s, p := serveSketcher(t, 1)
	body, contentType := formOf("image", string(must(os.ReadFile(turnedPhoto))), "prompt", "wait", "size", "16x16")
	clients := &testServer{url: s.url}
	t.Run("while they wait", func(t *testing.T) { // whose context is that of their requests
		clients.t = t
		for range MaxImageJobs {
			go clients.do("POST /v1/images/edits", body, "Content-Type", contentType)
			<-p.asked
		}
		expect(t, "one more", "429", s.edit("prompt", "a").status)
	})
	for range MaxImageJobs {
		<-p.left
	}
}

func TestKeeperDropsTheOldAndTheOldest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := keeper[int]{life: time.Hour, room: 10}
		for _, id := range []string{"a", "b", "c"} {
			k.put(id, 0, 4)
			time.Sleep(20 * time.Minute)
		}
		expect(t, "with room for two", "2 b", len(k.list()), k.list()[1].id)
		time.Sleep(21 * time.Minute)
		expect(t, "after b's hour", "1 c", len(k.list()), k.list()[0].id)
	})
}
