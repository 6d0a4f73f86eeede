package server

import (
	"net/http"
	"strconv"
)

// imageLinks need no key, since clients hand them on as they do OpenAI's, and nobody can guess one.
var imageLinks = api{errorBody: exoAPI.errorBody, keyless: true}

// imageFile is a picture that a client asked to have as a link.
type imageFile struct {
	contentType string
	content     []byte
}

func (x *exchange) imageURL(id string) string {
	if x.r.TLS != nil || x.r.Header.Get("X-Forwarded-Proto") == "https" {
		return "https://" + x.r.Host + "/v1/images/" + id
	}
	return "http://" + x.r.Host + "/v1/images/" + id
}

func listImages(x *exchange) error {
	var data []object
	for _, k := range x.server.images.files.list() {
		data = append(data, object{"image_id": k.id, "url": x.imageURL(k.id), "content_type": k.value.contentType, "expires_at": k.until.Unix()})
	}
	return x.reply(object{"data": data})
}

func sendImage(x *exchange) error {
	file, found := x.server.images.files.get(x.r.PathValue("id"))
	if !found {
		return notFound("there is no picture %.100q; the newest %d MiB of them are kept, for an hour", x.r.PathValue("id"), KeptImageBytes>>20)
	}
	x.w.Header().Set("Content-Type", file.contentType)
	x.w.Header().Set("Content-Length", strconv.Itoa(len(file.content)))
	x.writeHeader(http.StatusOK)
	return x.send(file.content)
}
