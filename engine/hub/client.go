package hub

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/rs/zerolog"
)

const (
	connections = 8
	maxRetries  = 5
	dialLimit   = 8 * time.Second
	// The hub counts requests in windows of five minutes.
	maxRateWait = 6 * time.Minute
)

// client speaks HTTP to the hub and to the hosts that it redirects to.
type client struct {
	endpoint  *url.URL
	token     func() (string, error)
	transport *http.Transport
	stall     time.Duration // the longest silence that a request survives
	second    time.Duration // the unit of waits between tries
	peer      *http.Client  // set if it speaks to another node, and then it has no token
}

func newClient(endpoint *url.URL, token func() (string, error), stall time.Duration) *client {
	// HTTP/2 would put all the ranges on one TCP connection.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	return &client{endpoint: endpoint, token: token, stall: stall, second: time.Second, transport: &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: dialLimit}).DialContext,
		Protocols:           &protocols,
		MaxIdleConnsPerHost: connections,
	}}
}

func (c *client) isHub(u *url.URL) bool {
	return u.Scheme == c.endpoint.Scheme && strings.EqualFold(u.Host, c.endpoint.Host)
}

// RoundTrip adds the token hop by hop, and for the hub alone. net/http would
// carry a header set earlier on to subdomains and other ports.
func (c *client) RoundTrip(request *http.Request) (*http.Response, error) {
	if c.endpoint.Scheme == "https" && request.URL.Scheme != "https" {
		return nil, permanent{fmt.Errorf("the hub redirects to %q without encryption; check HF_ENDPOINT", request.URL.Host)}
	}
	if c.isHub(request.URL) {
		token, err := c.token()
		if err != nil {
			return nil, permanent{err}
		}
		if strings.ContainsFunc(token, unicode.IsControl) {
			return nil, permanent{errors.New("the token holds a line break or control character; set HF_TOKEN to the token alone")}
		}
		if token != "" {
			request = request.Clone(request.Context())
			request.Header.Set("Authorization", "Bearer "+token)
		}
	}
	return c.transport.RoundTrip(request)
}

// get makes one request and hands a successful response to use.
func (c *client) get(ctx context.Context, address *url.URL, header http.Header, use func(*http.Response) error) (err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(c.stall, func() { cancel(fmt.Errorf("no data came for %s", c.stall)) })
	defer func() {
		if silent := !watchdog.Stop(); silent && err != nil && c.peer != nil { // there are other sources
			err = permanent{cmp.Or(context.Cause(ctx), err)}
		}
	}()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return permanent{err}
	}
	request.Header = header
	request.Header.Set("User-Agent", "exoc")
	response, err := cmp.Or(c.peer, &http.Client{Transport: c}).Do(request)
	if err != nil {
		err = errors.Unwrap(err) // the outer error holds the URL, which may be signed
		if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
			return permanent{fmt.Errorf("%w; behind a proxy, name its certificate in SSL_CERT_FILE", err)}
		}
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusPartialContent {
		if c.peer != nil {
			return peerRefusal(response)
		}
		return c.refusal(response)
	}
	response.Body = watchedBody{response.Body, func() { watchdog.Reset(c.stall) }}
	return use(response)
}

type watchedBody struct {
	io.ReadCloser
	reading func()
}

func (b watchedBody) Read(p []byte) (int, error) {
	b.reading()
	return b.ReadCloser.Read(p)
}

// permanent marks an error that another try would not cure.
type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// busy is a refusal that says how many seconds to wait.
type busy struct {
	error
	seconds int
}

var (
	errGated   = errors.New("the model is gated; accept its terms on its Hugging Face page, and set HF_TOKEN to a token of that account")
	rateLimits = regexp.MustCompile(`;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)`)
)

// refusal explains a failed response as huggingface_hub reads it.
func (c *client) refusal(response *http.Response) error {
	status, code, message := response.StatusCode, response.Header.Get("X-Error-Code"), response.Header.Get("X-Error-Message")
	err := fmt.Errorf("%s answered %d %s", response.Request.URL.Host, status, http.StatusText(status))
	if message != "" {
		err = fmt.Errorf("%w: %.200q", err, message)
	}
	switch {
	case code == "GatedRepo":
		return permanent{errGated}
	case status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= 500:
		wait := response.Header.Get("Retry-After")
		if m := rateLimits.FindStringSubmatch(response.Header.Get("RateLimit")); m != nil && status == http.StatusTooManyRequests {
			wait = m[1]
		}
		if seconds, bad := strconv.ParseUint(wait, 10, 31); bad == nil {
			return busy{err, int(seconds) + 1}
		}
		return err
	case !c.isHub(response.Request.URL):
		return err // a signed address expires, and the next try asks the hub for another
	case message == "Invalid credentials in Authorization header":
		return permanent{errors.New("the hub rejects the token; set HF_TOKEN to a valid one, or remove it")}
	case code == "RepoNotFound" || status == http.StatusUnauthorized || (status == http.StatusNotFound && code == ""):
		// The hub answers alike for a private model and a missing one.
		return permanent{errors.New("no such model on the hub, and no such folder here; check the name, or set HF_TOKEN if it is private")}
	}
	return permanent{fmt.Errorf("%w; check the name, and that HF_TOKEN may read this model", err)}
}

// retry calls try until it succeeds, or fails too often without making progress.
func (c *client) retry(ctx context.Context, try func() (progressed bool, err error)) error {
	log := zerolog.Ctx(ctx)
	for failures := 0; ; failures++ {
		progressed, err := try()
		if _, final := errors.AsType[permanent](err); err == nil || final {
			return err
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if progressed || errors.Is(err, errNotYet) {
			failures = 0
		}
		if failures == maxRetries && c.peer != nil {
			return err
		} else if failures == maxRetries {
			return fmt.Errorf("%w (tried %d times); run the command again to resume", err, failures+1)
		}
		wait, level := c.second/2<<failures, zerolog.DebugLevel
		if c.peer != nil { // one that is itself downloading gives a little at a time
			level = zerolog.TraceLevel
		} else if b, ok := errors.AsType[busy](err); ok {
			if asked := time.Duration(b.seconds) * time.Second; asked > maxRateWait {
				return fmt.Errorf("%w; try again in %s, or set HF_TOKEN for a higher limit", err, asked)
			}
			wait, level = time.Duration(b.seconds)*c.second, zerolog.WarnLevel
		}
		log.WithLevel(level).Err(err).Stringer("wait", wait).Msg("trying again")
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// unlessUnreachable makes an error permanent if no connection to the hub could be made at all.
func (c *client) unlessUnreachable(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok && c.peer == nil && (op.Op == "dial" || op.Op == "proxyconnect") {
		return permanent{fmt.Errorf("cannot reach the hub: %w; check the network, HF_ENDPOINT and HTTPS_PROXY", err)}
	}
	return err
}
