package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// appSchemes are the origins of desktop programs built on a browser. No web page can have one.
var appSchemes = []string{"app", "tauri", "vscode-file", "vscode-webview"}

func checkOrigins(origins []string) (plain []string, err error) {
	for _, origin := range origins {
		u, err := url.Parse(strings.ToLower(strings.TrimSuffix(origin, "/")))
		if err != nil || u.Scheme == "" || u.Host == "" || u.Path != "" || strings.Contains(u.Host, "*") {
			return nil, fmt.Errorf("%q is not an origin; give a scheme and a host, such as http://localhost:3000", origin)
		}
		plain = append(plain, u.Scheme+"://"+u.Host)
	}
	return plain, nil
}

// guard refuses web pages, and clients without the key. It answers a browser's preflight itself.
func (x *exchange) guard() (answered bool, err error) {
	s, header := x.server, x.w.Header()
	header.Set("X-Content-Type-Options", "nosniff")
	if s.Key == "" && !isOwnName(x.r.Host) {
		return false, &failure{status: http.StatusForbidden, message: fmt.Sprintf(
			"without a key this server does not answer to the name %.100q, which a web page could have pointed at it; use localhost, or set a key", x.r.Host)}
	}
	if origin := strings.ToLower(x.r.Header.Get("Origin")); origin != "" {
		scheme, host, _ := strings.Cut(origin, "://")
		if !strings.EqualFold(host, x.r.Host) && !slices.Contains(s.Origins, origin) && !slices.Contains(appSchemes, scheme) {
			return false, &failure{status: http.StatusForbidden, message: fmt.Sprintf("pages from %.100q may not call this server; allow them with --allow-origin", origin)}
		}
		header.Set("Access-Control-Allow-Origin", x.r.Header.Get("Origin"))
		header.Set("Vary", "Origin")
		if x.r.Method == http.MethodOptions {
			header.Set("Access-Control-Allow-Methods", "GET, POST, PUT, DELETE")
			header.Set("Access-Control-Allow-Headers", x.r.Header.Get("Access-Control-Request-Headers"))
			x.writeHeader(http.StatusNoContent)
			return true, nil
		}
	}
	scheme, bearer, _ := strings.Cut(x.r.Header.Get("Authorization"), " ")
	if s.Key == "" || x.route.api.keyless || sameKey(x.r.Header.Get("X-Api-Key"), s.Key) || strings.EqualFold(scheme, "Bearer") && sameKey(bearer, s.Key) {
		return false, nil
	}
	header.Set("WWW-Authenticate", "Bearer")
	return false, &failure{status: http.StatusUnauthorized, code: "invalid_api_key", message: "the API key is missing or wrong; give the server's in Authorization or x-api-key"}
}

// isOwnName reports whether no outside DNS server has a say in where a host points.
func isOwnName(host string) bool {
	name := strings.ToLower((&url.URL{Host: host}).Hostname())
	_, err := netip.ParseAddr(name)
	return err == nil || name == "" || name == "localhost" || strings.HasSuffix(name, ".localhost") || name == "host.docker.internal"
}

func sameKey(given, key string) bool {
	x, y := sha256.Sum256([]byte(strings.TrimSpace(given))), sha256.Sum256([]byte(key))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1
}
