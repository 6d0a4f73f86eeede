package server

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
	"uuid"

	"exoc/cluster"
)

// MaxEvents is how many of the latest events a server keeps.
const MaxEvents = 1024

// event is put in exo's words only when a client asks, since that may read a model's headers.
type event struct {
	id, tag string
	fields  func(context.Context) record
}

func plainEvent(tag string, fields record) event {
	return event{tag: tag, fields: func(context.Context) record { return maps.Clone(fields) }}
}

// fact is a thing in a view. It has an event for when it comes or its version changes, and perhaps one for when it goes.
type fact struct {
	key, version string
	came, went   event
}

// eventLog has the changes that this node saw. There is no log that nodes share.
type eventLog struct {
	mutex  sync.Mutex
	facts  []fact
	events []event
	count  int
}

// last returns the index of the latest event, or -1.
func (l *eventLog) last() int {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.count - 1
}

// update logs how some facts differ from the last, and returns the events. It looks while it holds the mutex, so time never runs back.
func (l *eventLog) update(look func() []fact) []event {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	facts, before := look(), map[string]string{}
	add := func(e event) {
		e.id = uuid.New().String()
		l.events, l.count = append(l.events[max(len(l.events)+1-MaxEvents, 0):], e), l.count+1
	}
	for _, f := range l.facts {
		before[f.key] = f.version
	}
	for _, f := range facts {
		if version, known := before[f.key]; !known || version != f.version {
			add(f.came)
		}
		delete(before, f.key)
	}
	for _, f := range slices.Backward(l.facts) {
		if _, gone := before[f.key]; gone && f.went.tag != "" {
			add(f.went)
		}
	}
	l.facts = facts
	return l.events
}

func (s *Server) facts() (facts []fact) {
	v := s.Node.View()
	for _, m := range v.Live() {
		id := m.Machine.ID
		info := record{"node_id": id, "when": m.Heard.UTC().Format(time.RFC3339), "info": object{"MiscData": record{"friendly_name": m.Machine.Name}}}
		facts = append(facts, fact{"node " + id, m.Machine.Name, plainEvent("NodeGatheredInfo", info), plainEvent("NodeTimedOut", record{"node_id": id})})
		for _, h := range m.Holdings {
			facts = append(facts, fact{key: "download " + id + h.ID + h.Name, version: downloadTag(h), came: event{tag: "NodeDownloadProgress", fields: func(context.Context) record {
				return record{"download_progress": s.exoDownload(id, h)}
			}}})
		}
	}
	for _, c := range s.shelf().All() {
		if c.Custom && (c.MakesText() || c.MakesImages()) {
			facts = append(facts, fact{"card " + c.ModelID, "",
				plainEvent("CustomModelCardAdded", record{"model_card": exoCard(c)}), plainEvent("CustomModelCardDeleted", record{"model_id": c.ModelID})})
		}
	}
	for _, i := range v.Instances {
		facts = append(facts, s.factsOf(withRanks(i, v))...)
	}
	return facts
}

func (s *Server) factsOf(i cluster.Instance) []fact {
	created := event{tag: "InstanceCreated", fields: func(ctx context.Context) record { return record{"instance": s.describeInstance(ctx, i)} }}
	facts := []fact{{"instance " + i.ID, i.Token, created, plainEvent("InstanceDeleted", record{"instance_id": i.ID})}}
	for rank, r := range i.Ranks {
		id := runnerID(i.ID, r.Node)
		status := func(status object) event {
			return plainEvent("RunnerStatusUpdated", record{"runner_id": id, "runner_status": status})
		}
		now := s.exoRunner(i, rank)
		facts = append(facts, fact{"runner " + id, fmt.Sprint(slices.Collect(maps.Keys(now))), status(now), status(object{"RunnerShutdown": record{}})})
	}
	return facts
}

// logEvents follows any node until the context ends.
func (s *Server) logEvents(ctx context.Context) {
	for s.Node != nil && ctx.Err() == nil {
		changed := s.Node.Changed()
		s.exo.events.update(s.facts)
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func listEvents(x *exchange) error {
	ctx, cancel := context.WithTimeout(x.ctx, time.Second) // for all headers together
	defer cancel()
	var all []object
	for _, e := range x.server.exo.events.update(x.server.facts) {
		fields := e.fields(ctx)
		fields["event_id"] = e.id
		all = append(all, object{e.tag: fields})
	}
	return x.reply(all)
}
