package server

import (
	"errors"
	"net/http"
	"slices"
	"sync"
	"unicode"
	"unicode/utf8"
	"uuid"

	"exoc/cluster/card"
	"exoc/engine/native"
)

var exoAPI = api{errorBody: func(f *failure) any {
	return object{"error": object{"message": f.message, "type": http.StatusText(f.status), "param": orNull(f.param), "code": f.status}}
}}

// exoClusterRoutes exist only with a Node.
var exoClusterRoutes = []route{
	{"GET /models", &exoAPI, listCards},
	{"POST /models/add", &exoAPI, addCard},
	{"DELETE /models/custom/{model...}", &exoAPI, deleteCard},
	{"GET /models/search", &exoAPI, searchHub},

	{"GET /instance/previews", &exoAPI, listPreviews},
	{"GET /instance/placement", &exoAPI, showPlacement},
	{"POST /place_instance", &exoAPI, placeInstance},
	{"POST /instance", &exoAPI, createInstance},
	{"GET /instance/await", &exoAPI, awaitInstance},
	{"GET /instance/{id}", &exoAPI, showInstance},
	{"DELETE /instance/{id}", &exoAPI, deleteInstance},

	{"GET /state", &exoAPI, showState},
	{"GET /state/{path...}", &exoAPI, showState},
	{"GET /events", &exoAPI, listEvents},
	{"GET /node_id", &exoAPI, func(x *exchange) error { return x.reply(x.server.Node.ID()) }},
	{"GET /onboarding", &exoAPI, showOnboarding},
	{"POST /onboarding", &exoAPI, endOnboarding},

	{"POST /download/start", &exoAPI, startDownload},
	{"POST /download/cancel", &exoAPI, cancelDownload},
	{"DELETE /download/{node}/{model...}", &exoAPI, deleteDownload},

	// These answer as exo does with disaggregation off.
	{"GET /v1/feature-flags", &exoAPI, func(x *exchange) error { return x.reply(object{"disaggregation": false}) }},
	{"GET /v1/instance-links", &exoAPI, func(x *exchange) error { return x.reply([]any{}) }},
	{"POST /v1/instance-links", &exoAPI, noLinks},
	{"PUT /v1/instance-links/{id}", &exoAPI, noLinks},
	{"DELETE /v1/instance-links/{id}", &exoAPI, noLinks},
}

// exoMemory is what those routes keep between requests.
type exoMemory struct {
	events eventLog
	// figures has a card.Card for each model's ID, with what its headers say.
	figures sync.Map
}

// nodeModels is for a server with a Node, which serves no others.
func (s *Server) nodeModels() *NodeModels { return s.Models.(*NodeModels) }
func (s *Server) shelf() *card.Shelf      { return s.nodeModels().cards }

// refusal blames the request, also where memory is short, as exo does.
func refusal(err error) error {
	if errors.Is(err, native.ErrNoRoom) {
		return &failure{status: http.StatusBadRequest, message: err.Error(), cause: err}
	}
	return blameRequest(err)
}

// checkID is for an id that a client chose, which goes into logs and to other nodes.
func checkID(param, id string) error {
	if id == "" {
		return invalid(param, "it is missing")
	} else if len(id) > card.MaxIDBytes || !utf8.ValidString(id) || slices.ContainsFunc([]rune(id), func(r rune) bool { return !unicode.IsPrint(r) }) {
		return invalid(param, "it must be printable text of at most %d bytes", card.MaxIDBytes)
	}
	return nil
}

// received is exo's answer to a command. Here the command has also been carried out.
func received(key string, value any) object {
	return object{"message": "Command received.", "command_id": uuid.New().String(), key: value}
}

const onboardingNote = "onboarded"

func showOnboarding(x *exchange) error {
	return x.reply(object{"completed": len(x.server.Node.Notes(onboardingNote)) > 0})
}

func endOnboarding(x *exchange) error {
	if err := x.server.Node.Note(onboardingNote, true); err != nil {
		return err
	}
	return showOnboarding(x)
}

func noLinks(*exchange) error {
	return notFound("exoc does not part prefill from decoding, so instances have no links")
}
