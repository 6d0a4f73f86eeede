package server

import (
	"net/http"
	"strings"

	"exoc/server/dashboard"
)

// dashboardRoutes exist only with a Node. They are the page's files, and the API that it calls.
var dashboardRoutes = []route{
	{"GET /{$}", &keyless, answerRoot},
	{"GET /dashboard/{file}", &keyless, func(x *exchange) error { return x.sendPageFile(x.r.PathValue("file")) }},
	{"GET /cluster/view", &openAI, func(x *exchange) error { return x.reply(x.server.overview()) }},
	{"GET /cluster/events", &openAI, streamOverview},
	{"GET /cluster/models", &openAI, listPickable},
	{"POST /cluster/plans", &openAI, previewPick},
	{"POST /cluster/instances", &openAI, placePick},
	{"DELETE /cluster/instances/{id}", &openAI, func(x *exchange) error { return x.done(x.server.Node.Remove(x.ctx, x.r.PathValue("id"))) }},
	{"POST /cluster/downloads", &openAI, downloadPick},
	{"DELETE /cluster/downloads/{node}/{id}", &openAI, func(x *exchange) error { return x.onCopy(x.server.Node.CancelDownload) }},
	{"DELETE /cluster/files/{node}/{id}", &openAI, func(x *exchange) error { return x.onCopy(x.server.Node.DeleteFiles) }},
}

// answerRoot gives the page to browsers. Ollama's clients look for its greeting here.
func answerRoot(x *exchange) error {
	if x.w.Header().Add("Vary", "Accept"); !strings.Contains(x.r.Header.Get("Accept"), "text/html") {
		return answerOllamaProbe(x)
	}
	return x.sendPageFile("index.html")
}

func (x *exchange) sendPageFile(name string) error {
	content, contentType, found := dashboard.File(name)
	if !found {
		return notFound("the dashboard has no file %.100q", name)
	}
	header := x.w.Header()
	header.Set("Content-Type", contentType)
	header.Set("Content-Security-Policy", dashboard.Policy)
	header.Set("Cache-Control", "no-cache")
	x.writeHeader(http.StatusOK)
	return x.send(content)
}
