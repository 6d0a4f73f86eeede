//go:build browser

package dashboard

import (
	"context"
	"encoding/json/v2"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

// markup would set window.broken, or fetch an image, if it were ever parsed.
const markup = `<img src=x onerror=broken=1><b>&amp;`

// tab is a real browser's. A step that fails ends its test.
type tab struct {
	t   *testing.T
	ctx context.Context
}

// openTab fails if there is no Chromium, and at the end if the page has thrown an error or broken its policy.
func openTab(t *testing.T, url string) tab {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:], chromedp.NoSandbox, chromedp.WindowSize(1400, 1000),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	if err := chromedp.Do(ctx); err != nil {
		t.Fatalf("cannot start a browser; install chromium: %v", err)
	}
	messages, read := chromedp.Console(ctx), make(chan struct{})
	t.Cleanup(func() { cancel(); <-read })
	go func() {
		defer close(read)
		for m, err := range messages {
			if err == nil && (m.Type == chromedp.ConsoleException || m.Type == chromedp.ConsoleError && !strings.HasPrefix(m.Text, "Failed to load resource")) {
				t.Errorf("the page says: %s", m.Text)
			}
		}
	}()
	b := tab{t, ctx}
	b.do(chromedp.Navigate(url))
	return b
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

// script gives an expression its arguments as x and y. In it $ and $$ find one element and all, and text is the text of one.
func script(expression string, arguments []any) string {
	values, _ := json.Marshal(arguments)
	return `(($, $$, text, [x, y]) => (` + expression + `))((s) => document.querySelector(s), (s) => [...document.querySelectorAll(s)],
		(s) => document.querySelector(s)?.textContent ?? "", ` + string(values) + `)`
}

// eval returns the value of an expression, or of a promise, as a string.
func (b tab) eval(expression string, arguments ...any) string {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("Promise.resolve("+script(expression, arguments)+").then(String)", chromedp.EvalAwaitPromise))
	if err != nil {
		b.t.Fatalf("%s: %v", expression, err)
	}
	return value
}

func (b tab) await(condition string, arguments ...any) {
	b.t.Helper()
	if _, err := chromedp.Run(b.ctx, chromedp.Poll[bool]("!!"+script(condition, arguments), chromedp.WithPollingInterval(30*time.Millisecond))); err != nil {
		b.t.Fatalf("never %s %v: %v\n%s", condition, arguments, err, b.eval("document.body.innerText"))
	}
}

func (b tab) click(selector string) {
	b.t.Helper()
	b.await(`$(x)?.checkVisibility() && !$(x).disabled`, selector)
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

func (b tab) typeIn(selector, keys string) {
	b.t.Helper()
	b.click(selector)
	b.do(chromedp.KeyEvent(keys))
}

func (b tab) hasOnlyText() {
	b.t.Helper()
	same(b.t, "what markup did", "undefined,0", b.eval(`[String(window.broken), $$("#cluster img, #chat img, #connection img, dialog img, body script").length]`))
}
