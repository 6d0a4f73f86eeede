package server

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// FuzzRequests reads one body in every API.
func FuzzRequests(f *testing.F) {
	form, formType := formOf("prompt", "a", "n", "2", "stream", "True", "advanced_params", `{"seed": 1}`, "image[]", "GIF8")
	for _, seed := range []string{
		claudeCodeRequest, codexRequest, everyItem, `{"input":"a"}`, `{"messages":[{"role":"user","content":null}]}`, form,
		ollamaHello + ollamaTools + `, "think": "low", "format": "json", "keep_alive": "0s", "options": {"seed": 1e300, "num_predict": -1, "stop": ""}}`,
		hello + `, "seed": -1, "logit_bias": {"5": 1}, "tool_choice": {"function": {"name": "a"}}, "response_format": {"type": "json_schema", "schema": {}}}`,
		`{"prompt": [[1], "a"], "logprobs": 2, "best_of": 1}`, `{"prompt": "a", "size": "16x32", "advanced_params": {"guidance": 2}}`,
	} {
		f.Add([]byte(strings.ReplaceAll(seed, strings.TrimPrefix(formType, formStart), "border")))
	}
	for _, bad := range badOllamaRequests {
		f.Add(fmt.Appendf(nil, "%.300s}", bad.body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		fill := func(r any) error {
			_, err := fieldsIn(body)
			return cmp.Or(err, decode(body, r, ""))
		}
		works := func(err error) bool {
			if f, ok := errors.AsType[*failure](err); err != nil && (!ok || f.status != http.StatusBadRequest || f.param == "") {
				t.Errorf("this is no 400 that names a field: %v", err)
			}
			return err == nil
		}
		check := func(q query, err error) {
			if works(err) && (q.MaxTokens < 0 || q.Raw != "" && q.Messages != nil || q.Rules.Schema != nil && !q.Rules.Schema.IsValid(lenient)) {
				t.Errorf("the engine cannot take %+v", q)
			}
		}
		checkChat := func(q query, err error) {
			if check(q, err); err == nil && len(q.Messages) == 0 {
				t.Error("a query has no messages")
			}
		}
		for _, r := range []interface{ query() (query, error) }{new(ollamaChatRequest), new(ollamaGenerateRequest)} {
			if works(fill(r)) {
				check(r.query())
			}
		}
		if r := new(chatRequest); works(fill(r)) {
			checkChat(r.query())
		}
		if r := new(messagesRequest); works(fill(r)) {
			checkChat(r.query(new(transcript)))
		}
		if r := new(responseRequest); works(fill(r)) {
			checkChat(r.query(&responseConversation{store: new(responseStore)}))
		}
		if r := new(completionRequest); works(fill(r)) {
			all, err := r.queries()
			check(append(all, query{})[0], err)
		}
		for _, read := range []func(*imageRequest) error{func(r *imageRequest) error { return fill(r) }, formExchange(t, body).readForm} {
			if r := new(imageRequest); works(read(r)) {
				_, err := r.check()
				works(err)
			}
		}
	})
}

const formStart = "multipart/form-data; boundary="

func formExchange(t *testing.T, body []byte) *exchange {
	s := &Server{Options: Options{Queue: 1}, images: newImageMemory(), underWay: map[string]*exchange{}, ignored: map[string]bool{}}
	r := httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(body))
	r.Header.Set("Content-Type", formStart+"border")
	return &exchange{server: s, w: httptest.NewRecorder(), r: r, ctx: t.Context()}
}
