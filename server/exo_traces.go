package server

import (
	"fmt"
	"slices"
	"time"

	"exoc/engine/diffusion"
)

// traceRoutes show where the time of requests for pictures went, which are all that exo traces. A task's id is its X-Request-Id.
var traceRoutes = []route{
	{"GET /v1/traces", &exoAPI, listTraces},
	{"GET /v1/traces/{task}", &exoAPI, showTrace(func(task string, spans []span) object { return object{"taskId": task, "traces": spans} })},
	{"GET /v1/traces/{task}/stats", &exoAPI, showTrace(traceStats)},
	{"GET /v1/traces/{task}/raw", &exoAPI, showTrace(chromeTrace)},
	{"POST /v1/traces/delete", &exoAPI, deleteTraces},
}

// span is a phase or a step, as rank 0 tells of it.
type span struct {
	Name     string `json:"name"`
	Category string `json:"category"`
	Start    int64  `json:"startUs"`
	Duration int64  `json:"durationUs"`
	Rank     int    `json:"rank"`
}

type tracer struct {
	spans []span
	open  time.Time // when the last began, until it ends
}

func (t *tracer) begin(name, category string) {
	t.open = time.Now()
	t.spans = append(t.spans, span{Name: name, Category: category, Start: t.open.UnixMicro()})
}

// after begins what follows an event.
func (t *tracer) after(e diffusion.Event) {
	if e.Phase != diffusion.Denoising {
		t.begin(e.Phase, e.Phase)
	} else if e.Done < e.Steps {
		t.begin(fmt.Sprint("step ", e.Done+1), e.Phase)
	}
}

func (t *tracer) end() {
	if !t.open.IsZero() {
		t.spans[len(t.spans)-1].Duration, t.open = time.Since(t.open).Microseconds(), time.Time{}
	}
}

func (t *tracer) keep(x *exchange) {
	if file, err := encode(chromeTrace(x.id, t.spans)); err == nil && len(t.spans) > 0 {
		x.server.images.traces.put(x.id, t.spans, len(file))
	}
}

func listTraces(x *exchange) error {
	var all []object
	for _, k := range x.server.images.traces.list() {
		all = append(all, object{"taskId": k.id, "createdAt": k.since.UTC(), "fileSize": k.bytes})
	}
	return x.reply(object{"traces": all})
}

func showTrace(shape func(task string, spans []span) object) func(*exchange) error {
	return func(x *exchange) error {
		task := x.r.PathValue("task")
		spans, found := x.server.images.traces.get(task)
		if !found {
			return notFound("there is no trace %.100q", task)
		}
		return x.reply(shape(task, spans))
	}
}

func traceStats(task string, spans []span) object {
	durations, categories, last := map[string][]int64{}, object{}, spans[len(spans)-1]
	for _, s := range spans {
		durations[s.Category] = append(durations[s.Category], s.Duration)
	}
	for category, all := range durations {
		var total int64
		for _, d := range all {
			total += d
		}
		categories[category] = object{"totalUs": total, "count": len(all), "minUs": slices.Min(all), "maxUs": slices.Max(all), "avgUs": float64(total) / float64(len(all))}
	}
	return object{
		"taskId": task, "totalWallTimeUs": last.Start + last.Duration - spans[0].Start,
		"byCategory": categories, "byRank": object{"0": object{"byCategory": categories}},
	}
}

// chromeTrace is the file that Perfetto opens.
func chromeTrace(_ string, spans []span) object {
	events := []object{{"name": "thread_name", "ph": "M", "pid": 0, "tid": 0, "args": object{"name": "Rank 0"}}}
	for _, s := range spans {
		events = append(events, object{"name": s.Name, "cat": s.Category, "ph": "X", "ts": s.Start, "dur": s.Duration, "pid": 0, "tid": s.Rank, "args": object{"rank": s.Rank}})
	}
	return object{"traceEvents": events}
}

func deleteTraces(x *exchange) error {
	var r struct {
		Tasks []string `json:"taskIds,case:ignore"`
	}
	if err := x.read(&r); err != nil {
		return err
	}
	byOutcome := map[bool][]string{}
	for _, task := range r.Tasks {
		found := x.server.images.traces.drop(task)
		byOutcome[found] = append(byOutcome[found], task)
	}
	return x.reply(object{"deleted": byOutcome[true], "notFound": byOutcome[false]})
}
