package server

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"exoc/cluster/store"
	"exoc/engine"
	"exoc/engine/diffusion"
)

// Models are what a server offers: those of a cluster (NodeModels), or one that is already loaded (OneModel, OnePainter).
type Models interface {
	// loaded returns those that serve, the last used first.
	loaded() []entry
	// list returns every one that a request may name: the loaded ones, and then the rest. It may read the disk.
	list(ctx context.Context) ([]entry, error)
	// first returns the one that the server was started with, if any.
	first() (entry, bool)
	// sampling returns what a model's card lays over its own settings.
	sampling(name string, thinking *bool) engine.Settings
	// use loads one if it must, and keeps it until release.
	use(ctx context.Context, e entry) (_ *engine.Model, release func(), _ error)
	// usePainter is use for an image model, which may put off loading until it paints.
	usePainter(ctx context.Context, e entry) (_ diffusion.Painter, release func(), _ error)
	// unload leaves one that is in use. It fails for one that is there to stay.
	unload(ctx context.Context, e entry, why string) error
	// headers returns a path at which they can be read. It may ask another node.
	headers(ctx context.Context, e entry) (string, error)
	// batches describes those that this machine runs, by name.
	batches(ctx context.Context) map[string][]engine.Stats
	// withoutPaths puts models' names in place of their paths, which no client may learn.
	withoutPaths(message string) string
}

// entry describes a model.
type entry struct {
	store.Ref
	bytes    int64 // on disk, or 0 if that is not known
	modified time.Time
	// here says that all its files are on this machine.
	here bool
	// image says that it makes pictures, and no text.
	image bool
	// A loaded one has taken resident bytes. context is the one that it has or will get, or 0 for the model's own.
	loaded   bool
	resident int64
	context  int
}

// needText refuses an image model.
func (e entry) needText() error {
	if e.image {
		return invalid("model", "%s makes pictures, and no text; use /v1/images/generations or /v1/images/edits", e.Name)
	}
	return nil
}

// vendorName matches what clients ask for when only their base URL was changed.
var vendorName = regexp.MustCompile(`^(|default|(claude|chatgpt|codex|text-embedding|gpt-image|dall-e)-.*|gpt-\d.*|o\d(-.*)?)$`)

// findModel only ever compares a name with those that are listed, so no request can name a path or start a download.
// Letter case does not matter, nor Ollama's ":latest". The owner and the tag may be left out, if only one model has the rest.
func (x *exchange) findModel(name string) (entry, error) {
	models, plain := x.server.Models, strings.TrimSuffix(strings.ToLower(name), ":latest")
	named := func(e entry) bool { return strings.EqualFold(e.Name, plain) }
	loaded := models.loaded()
	if i := slices.IndexFunc(loaded, named); i >= 0 {
		return loaded[i], nil
	} else if first, ok := models.first(); ok && (named(first) || vendorName.MatchString(plain)) {
		return first, nil
	} else if name == "" {
		return entry{}, invalid("model", "it is missing; GET /v1/models lists those that are here")
	}
	all, err := models.list(x.ctx)
	if i := slices.IndexFunc(all, named); i >= 0 {
		return all[i], nil
	}
	all = slices.DeleteFunc(all, func(e entry) bool {
		_, short, _ := strings.Cut(e.Name, "/")
		return !strings.HasPrefix(strings.ToLower(e.Name), plain+":") && !strings.HasPrefix(strings.ToLower(short)+":", plain+":")
	})
	if len(all) == 1 && plain != "" {
		return all[0], nil
	} else if err != nil {
		return entry{}, err
	}
	return entry{}, &failure{status: http.StatusNotFound, code: "model_not_found", param: "model", message: fmt.Sprintf(
		"the model %.200q is not on this server; GET /v1/models lists those that are, and `exoc pull` there downloads another", name)}
}

// pathsAsNames replaces the paths of models and of the files beside them.
func pathsAsNames(message string, held ...store.Holding) string {
	var paths, folders []string
	slices.SortFunc(held, func(a, b store.Holding) int { return len(b.Path) - len(a.Path) }) // one may start another
	for _, h := range held {
		if slash := strings.LastIndexByte(h.Path, '/'); slash > 0 {
			paths, folders = append(paths, h.Path, h.Name), append(folders, h.Path[:slash+1], "")
		}
	}
	return strings.NewReplacer(append(paths, folders...)...).Replace(message)
}

// leadingFolders matches all of an absolute path but its last part, and no part of a URL or a hub id.
var leadingFolders = regexp.MustCompile(`(^|[\s"'(=])/(?:[^\s/"':]+/)+`)

// forClient words a message with no path in it, whether a model's or another.
func (s *Server) forClient(message string) string {
	if message == "" {
		return ""
	}
	return leadingFolders.ReplaceAllString(s.Models.withoutPaths(message), "$1")
}
