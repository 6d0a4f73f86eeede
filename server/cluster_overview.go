package server

import (
	"bytes"
	"encoding/json/jsontext"
	"time"

	"exoc/server/dashboard"
)

// overviewGap is the least time between two events.
const overviewGap = 250 * time.Millisecond

func (s *Server) overview() dashboard.Overview {
	return dashboard.Summarize(s.Node.View(), s.forClient)
}

// streamOverview sends the overview, and from then on those of its fields that have changed.
func streamOverview(x *exchange) error {
	events, err := x.openEvents(func(f *failure) { _ = x.stream.event("", openAI.errorBody(f)) })
	sent := map[string]jsontext.Value{}
	for err == nil {
		changed := x.server.Node.Changed()
		if err = sendChanges(events, x.server.overview(), sent); err != nil {
			break
		}
		rested := time.After(overviewGap)
		select {
		case <-changed:
			<-rested
		case <-x.server.stopping:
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
