package server

import (
	"bytes"
	"encoding/json/jsontext"
	"net/http"
	"regexp"
	"sync"
	"time"

	"exoc/server/dashboard"
)

// overviewGap is the least time between two events.
const overviewGap = 250 * time.Millisecond

// leadingFolders matches all of an absolute path but its last part, and no part of a URL or a hub id.
var leadingFolders = regexp.MustCompile(`(^|[\s"'(=])/(?:[^\s/"':]+/)+`)

// forPage words a message with no path in it, whether a model's or another.
func (s *Server) forPage(message string) string {
	if message == "" {
		return ""
	}
	return leadingFolders.ReplaceAllString(s.Models.withoutPaths(message), "$1")
}

func (s *Server) overview() dashboard.Overview { return dashboard.Summarize(s.Node.View(), s.forPage) }

// streamOverview sends the overview, and from then on those of its fields that have changed.
func streamOverview(x *exchange) error {
	events, err := x.openEvents(func(f *failure) { _ = x.stream.event("", openAI.errorBody(f)) })
	sent, stopping := map[string]jsontext.Value{}, stoppingOf(x.r)
	for err == nil {
		changed := x.server.Node.Changed()
		if err = sendChanges(events, x.server.overview(), sent); err != nil {
			break
		}
		rested := time.After(overviewGap)
		select {
		case <-changed:
			<-rested
		case <-stopping:
			return nil
		case <-x.ctx.Done():
			return nil
		}
	}
	return err
}

func sendChanges(events *stream, o dashboard.Overview, sent map[string]jsontext.Value) error {
	var fields map[string]jsontext.Value
	text, err := encode(o)
	if err == nil {
		err = decode(text, &fields, "")
	}
	for name, value := range fields {
		if bytes.Equal(value, sent[name]) {
			delete(fields, name)
		}
		sent[name] = value
	}
	if err != nil || len(fields) == 0 {
		return err
	}
	return events.event("", fields)
}

// stoppings has a channel for each http.Server, since a function that is registered with one cannot be taken back.
var stoppings sync.Map

// stoppingOf returns a channel that closes when a request's server is told to stop. An open page must not hold that up for a whole drain.
func stoppingOf(r *http.Request) <-chan struct{} {
	web, served := r.Context().Value(http.ServerContextKey).(*http.Server)
	stopping, known := stoppings.LoadOrStore(web, make(chan struct{}))
	if served && !known {
		web.RegisterOnShutdown(sync.OnceFunc(func() { close(stopping.(chan struct{})) }))
	}
	return stopping.(chan struct{})
}
