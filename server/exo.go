package server

import (
	"net/http"
	"strings"

	"exoc/engine"
	"exoc/engine/draft"
)

// keyless is the API of routes that need no key, since they tell nothing of this server's models or users.
var keyless = api{errorBody: openAI.errorBody, keyless: true}

// exoRoutes are those that no vendor's API has: exo's, and the server's own.
var exoRoutes = []route{
	{"GET /health", &keyless, func(x *exchange) error { return x.reply(object{"status": "ok"}) }},
	{"GET /metrics", &openAI, func(x *exchange) error {
		x.status = http.StatusOK
		x.server.metrics.handler.ServeHTTP(x.w, x.r)
		return nil
	}},
	{"POST /v1/cancel/{id}", &openAI, cancelRequest},
	{"POST /bench/chat/completions", &openAI, func(x *exchange) error { return answerChat(x, true) }},
}

var errCancelled = &failure{status: statusCancelled, code: "cancelled", message: "the request was cancelled"}

// cancelRequest takes the id of a reply in any API.
func cancelRequest(x *exchange) error {
	id := x.r.PathValue("id")
	x.server.mutex.Lock()
	other := x.server.underWay[id[strings.LastIndexAny(id, "-_")+1:]]
	x.server.mutex.Unlock()
	if other == nil {
		return notFound("no request with the id %.100q is under way", id)
	}
	other.cancel(errCancelled)
	return x.reply(object{"message": "Command cancelled.", "command_id": id})
}

func (x *exchange) generationStats(r engine.Reply) object {
	hit := "partial"
	if r.CachedTokens == 0 {
		hit = "none"
	} else if r.CachedTokens == len(r.PromptTokens)-1 { // the last token is always computed
		hit = "exact"
	}
	bytes, promised := x.model.Memory()
	return withDraft(object{
		"prompt_tps": r.PrefillRate, "generation_tps": r.DecodeRate, "prompt_tokens": len(r.PromptTokens), "generation_tokens": len(r.Tokens),
		"peak_memory_usage": object{"inBytes": bytes - promised}, "prefix_cache_hit": hit,
	}, r)
}

// tallyOf returns nil if speculation is off.
func tallyOf(replies ...engine.Reply) *draft.Tally {
	if replies[0].Draft == nil {
		return nil
	}
	var sum draft.Tally
	for _, r := range replies {
		sum = sum.Plus(r.Draft)
	}
	return &sum
}

// withDraft adds a field that no vendor's format has, and that their clients pass over.
func withDraft(usage object, replies ...engine.Reply) object {
	if tally := tallyOf(replies...); tally != nil {
		usage["draft"] = tally
	}
	return usage
}

func (x *exchange) prefillProgress(e engine.Event, p *engine.Prepared) object {
	return object{"PrefillProgressChunk": object{"model": x.modelName, "processed_tokens": e.Read, "total_tokens": len(p.Tokens)}}
}
