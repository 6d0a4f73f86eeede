package server

import "encoding/json/jsontext"

var responsesRoutes = []route{
	{"POST /v1/responses", &openAI, answerResponse},
	{"POST /v1/responses/input_tokens", &openAI, countResponseTokens},
	{"GET /v1/responses/{id}", &openAI, showResponse},
	{"DELETE /v1/responses/{id}", &openAI, deleteResponse},
}

func readResponse(x *exchange) (*responseRequest, *responseConversation, query, error) {
	r, c := new(responseRequest), &responseConversation{store: &x.server.responses}
	if err := x.read(r); err != nil {
		return nil, nil, query{}, err
	}
	q, err := r.query(c)
	x.warnOnce(c.warnings)
	return r, c, q, err
}

func answerResponse(x *exchange) error {
	r, c, q, err := readResponse(x)
	if err != nil {
		return err
	}
	p, err := x.prepare(q)
	if err != nil {
		return err
	}
	w := &responseWriter{x: x, request: r, conversation: c}
	if r.Stream {
		return w.inEvents(p)
	}
	return w.atOnce(p)
}

func countResponseTokens(x *exchange) error {
	_, _, q, err := readResponse(x)
	if err != nil {
		return err
	}
	count, err := x.countTokens(q)
	if err != nil {
		return err
	}
	return x.reply(object{"object": "response.input_tokens", "input_tokens": count})
}

func showResponse(x *exchange) error {
	id := x.r.PathValue("id")
	_, body := x.server.responses.find(id)
	if body == nil {
		return noResponse(id)
	} else if x.r.URL.Query().Get("stream") == "true" {
		return invalid("stream", "a stored response has no events; ask for it whole")
	}
	return x.reply(jsontext.Value(body))
}

func deleteResponse(x *exchange) error {
	id := x.r.PathValue("id")
	if !x.server.responses.remove(id) {
		return noResponse(id)
	}
	return x.reply(object{"id": id, "object": "response.deleted", "deleted": true})
}

func noResponse(id string) *failure {
	return notFound("no response with the id %.100q is stored; they are kept in memory, for up to %.0f hours and %d MiB in all, so send the whole conversation as input",
		id, ResponseLife.Hours(), MaxStoredBytes>>20)
}
