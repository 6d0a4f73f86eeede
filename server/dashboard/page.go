// Package dashboard shows a cluster to people. It has the web page, and the overview that the page and `exoc status` both draw on.
package dashboard

import (
	"embed"
	"path"
)

// Policy is the page's Content-Security-Policy. It may load and call only its own server, and no string can become markup.
const Policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

//go:embed page
var page embed.FS

// contentTypes does not ask the system, whose table may be wrong about scripts.
var contentTypes = map[string]string{".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

// File returns "index.html", or one of those that it loads from "dashboard/".
func File(name string) (content []byte, contentType string, found bool) {
	content, err := page.ReadFile("page/" + name)
	return content, contentTypes[path.Ext(name)] + "; charset=utf-8", err == nil
}
