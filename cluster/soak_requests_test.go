//go:build netns && linux

package cluster

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"image"
	"image/draw"
	"image/png"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"exoc/engine"
	"exoc/engine/diffusion"
	"exoc/engine/diffusion/diffusiontest"
)

// rounding is the most by which another plan may move a logit of a tiny model.
const rounding = 1e-3

// oracle is a model on one rank, with no node, cache hit, neighbour or drafter.
type oracle struct {
	sync.Mutex
	*engine.Model
}

// answer first moves each logit by at most rounding, if it has dice.
func (o *oracle) answer(ctx context.Context, a api, r engine.Request, dice *rand.Rand) answer {
	o.Lock()
	defer o.Unlock()
	var logprobs []float32
	r.Fresh, r.Bias, r.Watch = true, map[int32]float32{}, func(e engine.Event) error {
		if e.Chosen != nil && !slices.Contains(o.EndTokens, e.Chosen.Token) {
			logprobs = append(logprobs, e.Chosen.Logprob)
		}
		return nil
	}
	if dice != nil {
		reach := rounding / float32(int(1)<<dice.IntN(6)) // a long reply has other ties, which the less leaves alone
		for token := range int32(o.Capacity().Vocabulary) {
			r.Bias[token] = reach * (2*dice.Float32() - 1)
		}
	}
	reply := must(o.Generate(ctx, r))
	return a.answerTo(r, reply, logprobs)
}

func near(a, b []float32) bool {
	return slices.EqualFunc(a, b, func(x, y float32) bool { return math.Abs(float64(x-y)) <= rounding })
}

func (a answer) is(want answer) bool {
	canonical := func(call string) string {
		name, arguments, _ := strings.Cut(call, "{")
		value := jsontext.Value("{" + arguments)
		_ = value.Canonicalize() // if they are broken, they must be so in the same way
		return name + string(value)
	}
	return a.Text == want.Text && canonical(a.Call) == canonical(want.Call) && a.Reason == want.Reason && a.Tokens == want.Tokens && near(a.Logprobs, want.Logprobs)
}

func (a answer) starts(want answer) bool {
	return strings.HasPrefix(want.Text, a.Text) && strings.HasPrefix(want.Call, a.Call) && near(a.Logprobs, want.Logprobs[:min(len(a.Logprobs), len(want.Logprobs))])
}

// user makes one request at a time, of one model.
type user struct {
	*soak
	*rand.Rand
	model string
	chat  []engine.Message
	wordy bool // wants long replies
}

func (s *soak) newUser(dice *rand.Rand, model string) *user {
	return &user{soak: s, Rand: rand.New(rand.NewPCG(dice.Uint64(), 0)), model: model}
}

func pick[T any](dice *rand.Rand, all ...T) T { return all[dice.IntN(len(all))] }

func (u *user) chance(outOf int) bool { return u.IntN(outOf) == 0 }

// words has about so many tokens, since a tiny model's are bytes.
func words(dice *rand.Rand, tokens int) (text string) {
	for text = "So"; len(text) < tokens; {
		text += " " + pick(dice, "the", "fox", "ran", "over", "a", "river", "and", "slept.", "Why?", "naïve", "猫", "42", "\n")
	}
	return text + "."
}

// errCut marks a connection that broke, and errLeft a user who hung up.
var errCut, errLeft = errors.New("the connection broke"), errors.New("the user left")

// post has read take the reply. It picks a node, unless the model is only asked of the first.
// Only a request to a node that is killed may be cut, and then it returns false, as it does when the user leaves or the test fails.
func (u *user) post(ctx context.Context, path string, body any, status int, read func(io.Reader) error) bool {
	u.calm.RLock()
	defer u.calm.RUnlock()
	m, deaths := pick(u.Rand, u.machines...), u.deaths.Load()
	if u.model == steady || m == u.mortal && deaths%2 == 1 {
		m = u.machines[0]
	}
	text, isText := body.(string)
	if !isText {
		text = string(must(json.Marshal(body)))
	}
	ctx, cancel := context.WithTimeout(ctx, 2*patient)
	defer cancel()
	began := time.Now()
	r, err := m.web.Do(must(http.NewRequestWithContext(ctx, http.MethodPost, nodeURL+path, strings.NewReader(text))))
	if err == nil {
		defer r.Body.Close()
	}
	switch {
	case err != nil:
		err = errors.Join(errCut, err)
	case r.StatusCode != status:
		complaint, _ := io.ReadAll(r.Body) // the status says enough
		err = fmt.Errorf("it gives %s: %s", r.Status, complaint)
	default:
		err = read(r.Body)
	}
	u.count("route "+path, 1)
	u.waited(time.Since(began))
	switch {
	case errors.Is(err, errLeft):
		u.count("ended by hanging up", 1)
	case errors.Is(err, errCut) && m == u.mortal && u.deaths.Load() != deaths:
		u.count("ended with the node that had them", 1)
	case err != nil:
		u.Errorf("%s, on m%d, since %s: %v\n%s %s", time.Now().Format(time.TimeOnly), m.number, began.Format(time.TimeOnly), err, path, text)
	default:
		u.count("ended whole", 1)
	}
	return err == nil
}

func into(value *any) func(io.Reader) error {
	return func(r io.Reader) error {
		text, err := io.ReadAll(r)
		if err != nil {
			return errors.Join(errCut, err)
		}
		return json.Unmarshal(text, value)
	}
}

// follow reads server-sent events, or lines of JSON, and calls each after every one.
func (a api) follow(r io.Reader, got *answer, each func() error) error {
	var name, last string
	for lines := bufio.NewReader(r); ; {
		line, err := lines.ReadString('\n')
		if errors.Is(err, io.EOF) && strings.Contains(last, a.last) {
			return nil
		} else if errors.Is(err, io.EOF) {
			return fmt.Errorf("its last line is %q", last)
		} else if err != nil {
			return errors.Join(errCut, err)
		} else if event, named := strings.CutPrefix(line, "event: "); named {
			name = strings.TrimSpace(event)
			continue
		} else if line == "\n" || line[0] == ':' {
			continue
		} else if last = line; line == "data: [DONE]\n" {
			continue
		}
		var value any
		if err = json.Unmarshal([]byte(strings.TrimPrefix(line, "data: ")), &value); name != "" {
			value = object{name: value}
		}
		if err = errors.Join(err, got.add(value, a.streamed), each()); err != nil {
			return err
		}
	}
}

// compose may go on with the user's chat. All users share three system prompts.
func (u *user) compose(a api) (r engine.Request) {
	if len(u.chat) == 0 || len(u.chat) > 6 || len(fmt.Sprint(u.chat)) > 500 || u.chance(3) {
		system := u.Uint64N(3)
		u.chat = []engine.Message{{Role: "system", Content: words(rand.New(rand.NewPCG(system, 0)), 20+120*int(system))}}
	}
	r = engine.Request{MaxTokens: 16 + u.IntN(pick(u.Rand, 8, 8, 32, 160)), Sampling: &engine.Sampling{Seed: uint64(u.Uint32())}}
	if u.wordy {
		r.MaxTokens = 300
	}
	if !u.chance(4) {
		s := r.Sampling
		s.Temperature, s.TopK, s.TopP, s.FrequencyPenalty = pick[float32](u.Rand, 0.3, 1), pick[int32](u.Rand, 0, 20), pick[float32](u.Rand, 0, 0.9), pick[float32](u.Rand, 0, 0.3)
	}
	schema := fmt.Appendf(nil, `{"type":"object","required":["city","days"],"properties":{"city":{"type":"string","maxLength":%d},"days":{"type":"integer","minimum":1,"maximum":30}}}`, 1+u.IntN(8))
	long := 0
	switch kind := u.IntN(10); {
	case kind == 0:
		u.count("with a schema", 1)
		r.Rules.Schema = schema
	case kind == 1 && a.choice:
		u.count("with a tool call", 1)
		r.Tools, r.Rules, r.MaxTokens = []engine.Tool{{Name: "weather", Parameters: schema}}, engine.Rules{Choice: "required", Single: true}, 400
	case kind == 2:
		u.count("with stop strings", 1)
		r.Stop = []string{string(rune('a' + u.IntN(26))), "he"}
	case kind == 3:
		u.count("with a long prompt", 1)
		long = 300 + u.IntN(600)
	case kind < 7 && a.whole.logprobs != "":
		u.count("with logprobs", 1)
		r.Score, r.Logprobs = true, u.IntN(4)
	}
	r.Messages = append(slices.Clone(u.chat), engine.Message{Role: "user", Content: words(u.Rand, long+u.IntN(60))})
	if a.raw {
		r.Raw, r.Messages = r.Messages[0].Content+r.Messages[len(u.chat)].Content, nil
	}
	return r
}

// ask judges all that it gets, even of a reply that is cut. It streams if there is something to do after each event.
func (u *user) ask(ctx context.Context, a api, r engine.Request, each func(got answer) error) {
	body := a.body(r)
	body["model"], body["stream"] = u.model, each != nil
	if u.model == passer && u.chance(2) && strings.HasPrefix(a.path, "/api/") {
		u.count("with an unloading", 1)
		body["keep_alive"] = 0
	}
	var got answer
	whole := u.post(ctx, a.path, body, http.StatusOK, func(reply io.Reader) error {
		if each != nil {
			u.count("with a stream", 1)
			return a.follow(reply, &got, func() error { return each(got) })
		}
		var value any
		err := into(&value)(reply)
		return errors.Join(err, got.add(value, a.whole))
	})
	u.count("model "+u.model, 1)
	u.count("tokens of prompts and replies", got.Tokens)
	agrees, o := got.is, u.oracles[u.model]
	if !whole {
		agrees = got.starts
	}
	want := o.answer(u.Context(), a, r, nil)
	if r.Messages != nil && strings.TrimSpace(want.Text) != "" {
		u.chat = append(r.Messages, engine.Message{Role: "assistant", Content: want.Text})
	}
	if agrees(want) {
		return
	}
	for range 200 {
		if agrees(o.answer(u.Context(), a, r, u.Rand)) {
			u.count("parted from the oracle at a near-tie", 1)
			return
		}
	}
	u.Errorf("%s: %s %s\ngives %#v\n want %#v", time.Now().Format(time.TimeOnly), a.path, must(json.Marshal(body)), got, want)
}

// talk may stream, read slowly, or hang up, at some event or some time.
func (u *user) talk() {
	a, ctx, events := pick(u.Rand, apis...), u.Context(), 0
	var each func(answer) error
	if u.chance(2) {
		each = func(answer) error { return nil }
	}
	switch u.IntN(20) {
	case 0:
		var cancel func()
		ctx, cancel = context.WithTimeoutCause(ctx, time.Duration(u.IntN(30))*time.Millisecond, errLeft)
		defer cancel()
	case 1:
		each = func(answer) error {
			if u.chance(5) {
				return errLeft
			}
			return nil
		}
	case 2:
		u.count("with a slow reader", 1)
		each = func(answer) error {
			if events++; events < 20 {
				time.Sleep(50 * time.Millisecond)
			}
			return nil
		}
	}
	u.ask(ctx, a, u.compose(a), each)
}

func (u *user) embed() {
	text, o := words(u.Rand, u.IntN(300)), u.oracles[u.model]
	var got any
	if u.post(u.Context(), "/v1/embeddings", object{"model": u.model, "input": text}, http.StatusOK, into(&got)) {
		o.Lock()
		defer o.Unlock()
		if want := must(o.Embed(u.Context(), must(o.EmbeddingTokens(text, false)), 0)); !near(numbersAt(got, "data/*/embedding/*"), want) {
			u.Errorf("%s embeds %q as %v; want %v", u.model, text, got, want)
		}
	}
}

func (u *user) paint() {
	r := diffusion.Request{Prompt: words(u.Rand, 20), Seed: uint64(u.Uint32()), Size: image.Pt(64, 64), Steps: 2}
	body := object{"model": painterName, "prompt": r.Prompt, "size": "64x64", "advanced_params": object{"seed": r.Seed, "num_inference_steps": r.Steps}}
	var reply any
	if u.post(u.Context(), "/v1/images/generations", body, http.StatusOK, into(&reply)) {
		got := image.NewRGBA(image.Rectangle{Max: r.Size})
		draw.Draw(got, got.Rect, must(png.Decode(bytes.NewReader(must(base64.StdEncoding.DecodeString(textAt(reply, "data/*/b64_json")))))), image.Point{}, draw.Src)
		if psnr := diffusiontest.PSNR(got, must(u.painter.Paint(u.Context(), r, nil)).Picture); psnr <= diffusiontest.Bound {
			u.Errorf("the picture for %v is at %.1f dB of the oracle's", body, psnr)
		}
	}
}

// blunder wants the refusal that the docs give.
func (u *user) blunder() {
	type blunder struct {
		path, fields string
		status       int
		words        string
	}
	b := pick(u.Rand,
		blunder{"/v1/completions", `"prompt": "` + strings.Repeat("猫", 2000) + `"`, http.StatusBadRequest, "too long"},
		blunder{"/v1/completions", `"prompt": [1, 100000]`, http.StatusBadRequest, "100000"},
		blunder{"/v1/chat/completions", `"messages": [{"role": `, http.StatusBadRequest, "JSON"},
		blunder{"/v1/responses", `"input": "Hi", "text": {"format": {"type": "json_schema", "schema": {"uniqueItems": true}}}`, http.StatusBadRequest, "uniqueItems"},
		blunder{"/v1/messages", `"max_tokens": 9, "temperature": -1, "messages": [{"role": "user", "content": "Hi"}]`, http.StatusBadRequest, "temperature"},
		blunder{"/api/generate", fmt.Sprintf(`"prompt": "Hi", "model": "absent-%d"`, u.Uint32()), http.StatusNotFound, "absent"},
	)
	if u.count("with a mistake", 1); b.status != http.StatusNotFound {
		b.fields = fmt.Sprintf(`"model": %q, %s`, u.model, b.fields)
	}
	var got any
	if u.post(u.Context(), b.path, "{"+b.fields+"}", b.status, into(&got)) && !strings.Contains(textAt(got, "error"), b.words) {
		u.Errorf("%s %.200s gives %v, which lacks %q", b.path, b.fields, got, b.words)
	}
}

// act makes some request, or has a crowd make so many at once that they overfill the cache.
func (u *user) act() {
	switch kind := u.IntN(100); {
	case kind < 5:
		u.blunder()
	case kind < 10:
		u.embed()
	case kind < 13:
		var crowd sync.WaitGroup
		for range 10 {
			other := u.newUser(u.Rand, u.model)
			other.wordy = true
			crowd.Go(other.talk)
		}
		crowd.Wait()
	case kind < 25 && u.model == passer:
		u.paint()
	default:
		u.talk()
	}
}
