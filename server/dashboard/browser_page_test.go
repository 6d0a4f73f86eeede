//go:build browser

package dashboard

import (
	"cmp"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"exoc/cluster"
	"exoc/cluster/place"
)

// madeUp has so many nodes, all linked, and a model on each. Wherever a text could come from, it has markup.
func madeUp(nodes int) Overview {
	v, i := cluster.View{Self: "0"}, cluster.Instance{State: cluster.Ready, Problem: markup}
	i.Model.Name, i.Plan.Why = markup, []string{markup}
	for n := range nodes {
		m := member(fmt.Sprint(n), fmt.Sprint(markup, n))
		m.Problems, m.Machine.Chip = []string{markup}, markup
		for other := range n {
			m.Machine.Links = append(m.Machine.Links, place.Link{To: fmt.Sprint(other), Interface: markup, Bandwidth: 1e9, Latency: 1e5})
		}
		v.Nodes, i.Plan.Ranks = append(v.Nodes, m), append(i.Plan.Ranks, place.Rank{Node: m.Machine.ID})
		i.Ranks = append(i.Ranks, cluster.Rank{State: cluster.Ready})
	}
	v.Instances = append(v.Instances, i)
	return Summarize(v, strings.TrimSpace)
}

// TestThePage needs no node. Its server sends whatever lines the test gives it as a reply, and ends that at an empty one.
func TestThePage(t *testing.T) {
	mux, lines := http.NewServeMux(), make(chan string)
	file := func(w http.ResponseWriter, r *http.Request) {
		content, contentType, _ := File(cmp.Or(r.PathValue("file"), "index.html"))
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("Content-Security-Policy", Policy)
		_, _ = w.Write(content)
	}
	send := func(w http.ResponseWriter, line string) {
		_, _ = fmt.Fprint(w, line, "\n\n")
		w.(http.Flusher).Flush()
	}
	mux.HandleFunc("/{$}", file)
	mux.HandleFunc("/dashboard/{file}", file)
	mux.HandleFunc("/cluster/events", func(w http.ResponseWriter, r *http.Request) {
		text, _ := json.Marshal(madeUp(2))
		send(w, "data: "+string(text))
		<-r.Context().Done()
	})
	mux.HandleFunc("/v1/chat/completions", func(w http.ResponseWriter, _ *http.Request) {
		for line := <-lines; line != ""; line = <-lines {
			send(w, line)
		}
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	t.Cleanup(func() { close(lines) })
	b := openTab(t, server.URL)
	b.await(`$(".machine")`)
	t.Run("Markdown", func(t *testing.T) { testMarkdown(tab{t, b.ctx}) })
	t.Run("hostile Markdown", func(t *testing.T) { testHostileMarkdown(tab{t, b.ctx}) })
	t.Run("chat", func(t *testing.T) { testChat(tab{t, b.ctx}, lines) })
	t.Run("picture", func(t *testing.T) { testPicture(tab{t, b.ctx}) })
	b.hasOnlyText()
}

// rendered is the HTML of a text that comes in pieces of some size.
const rendered = `import("/dashboard/markdown.js").then(({Markdown}) => {
	const [element, source, size] = [document.createElement("div"), x, y];
	const markdown = new Markdown(element);
	for (let at = 0; at < source.length; at += size) markdown.append(source.slice(at, at + size));
	for (const a of element.querySelectorAll("a")) for (const name of ["title", "target", "rel"]) a.removeAttribute(name);
	for (const code of element.querySelectorAll(".code")) code.replaceWith(code.querySelector("pre").firstChild);
	return element.innerHTML;
})`

func testMarkdown(b tab) {
	for source, want := range map[string]string{
		"# One\ntext\nmore\n\n---\n#no":      "<h3>One</h3><p>text\nmore</p><hr><p>#no</p>",
		"*a* **b** ***c*** ~~d~~ **e *f***":  "<p><em>a</em> <strong>b</strong> <em><strong>c</strong></em> <del>d</del> <strong>e <em>f</em></strong></p>",
		"snake_case_name, 2 * 3 * 4, **x":    "<p>snake_case_name, 2 * 3 * 4, **x</p>",
		"`*a*` ``b`c`` \\*d\\* `e":           "<p><code>*a*</code> <code>b`c</code> *d* `e</p>",
		"- a\n  - b\n\n- c\n\n3. d\n4. e":    `<ul><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ul><ol start="3"><li><p>d</p></li><li><p>e</p></li></ol>`,
		"1. a\n   ```\n   b\n   ```\nc":      `<ol start="1"><li><p>a</p><code>b</code></li></ol><p>c</p>`,
		"> a\r\n> > b\r\n\r\nc":              "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote><p>c</p>",
		"````md\n```\n\n# <b>\n````\n~~~\nx": "<code>```\n\n# &lt;b&gt;</code><code>x</code>",
		"t\n| a | b |\n|-|-:|\n| \\| | *c* |": `<p>t</p><div tabindex="0" class="scrolls"><table><thead><tr><th>a</th><th class="right">b</th></tr></thead>` +
			`<tbody><tr><td>|</td><td class="right"><em>c</em></td></tr></tbody></table></div>`,
		"[*a*](https://a.test/x_(y)) http://b.test/c_d_e.":   `<p><a href="https://a.test/x_(y)"><em>a</em></a> <a href="http://b.test/c_d_e">http://b.test/c_d_e</a>.</p>`,
		"[a](javascript:alert(1)) [b](data:x) [c](/metrics)": "<p><span>a</span> <span>b</span> <span>c</span></p>",
		"![a](https://a.test/a.png)":                         `<p><a href="https://a.test/a.png">a</a></p>`,
		"<script>broken=1</script>" + markup:                 "<p>&lt;script&gt;broken=1&lt;/script&gt;&lt;img src=x onerror=broken=1&gt;&lt;b&gt;&amp;amp;</p>",
	} {
		for _, size := range []int{len(source), 1, 5} {
			same(b.t, fmt.Sprintf("%q in pieces of %d", source, size), want, b.eval(rendered, source, size))
		}
	}
}

// In quadratic time any of these would outlast the tab, and with unbounded nesting some would overflow the stack.
func testHostileMarkdown(b tab) {
	for _, piece := range []string{"[", "[a](", `[a](b "`, "*a ", "a* ", "_*", "> ", "- ", " ", "`` ` ", "#", "|-", "http://.", "\\", "~", "`", "\n"} {
		b.eval(`import("/dashboard/markdown.js").then(({Markdown}) =>
			new Markdown(document.createElement("div")).append(x.repeat(4e5 / x.length) + "x`+"`"+`\n-"))`, piece)
	}
}

func testChat(b tab, lines chan<- string) {
	say := func(field, text string) {
		lines <- fmt.Sprintf(`data: {"choices": [{"delta": {%q: %q}}]}`, field, text)
	}
	b.typeIn("#prompt", markup+"\r")
	say("reasoning_content", "Hmm, "+markup)
	b.await(`text(".assistant summary") === "Thinking…" && !$(".assistant details").open && text(".assistant details p") === x`, "Hmm, "+markup)
	say("content", "First\n\n```go\nx := 1\n```\nSecond")
	b.await(`text(".assistant > .markdown > p:last-child") === "Second"`)
	b.eval(`getSelection().selectAllChildren($(".assistant > .markdown > p"))`)
	say("content", strings.Repeat("\n\nmore", 80))
	b.await(`$("#turns").scrollTop > 0`)
	b.eval(`$("#turns").scrollTop = 10`)
	say("content", "\n\nlast")
	b.await(`text(".assistant").includes("last")`)
	same(b.t, "selection and scroll", "First,10", b.eval(`[getSelection(), $("#turns").scrollTop]`))
	b.click(".assistant .code button")
	b.await(`text(".assistant .code button") === "Copied"`)
	b.click("#send")
	b.await(`text(".assistant footer").includes("stopped") && text("#send") === "Send"`)
	lines <- ""

	for last, want := range map[string]string{`data: {"error": {"message": "<b>no room"}}`: "<b>no room", ": keep-alive": "The connection to the server broke"} {
		b.click("#chat-clear")
		b.typeIn("#prompt", "Again\r")
		say("content", "Part")
		lines <- last
		lines <- ""
		b.await(`text(".assistant .notice") === x && text(".assistant > .markdown") === "Part"`, want)
	}
}

func testPicture(b tab) {
	for _, width := range []int64{360, 700, 1000, 1400} {
		b.do(chromedp.EmulateViewport(width, 900))
		for _, nodes := range []int{1, 2, 3, 4, 5, 6, 7, 16, 17, 64} {
			b.eval(`import("/dashboard/view.js").then(({update}) => update(x))`, madeUp(nodes))
			same(b.t, fmt.Sprintf("of %d nodes at a width of %d, those drawn, the things that collide or stick out, and the overflow", nodes, width), fmt.Sprint(nodes, ",0,0"), b.eval(`(() => {
				const frame = $("#picture svg").getBoundingClientRect(), all = $$(".machine .box, .label rect").map((e) => e.getBoundingClientRect());
				const meet = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
				const bad = all.filter((a) => all.some((b) => meet(a, b)) || a.left < frame.left || a.right > frame.right || a.top < frame.top || a.bottom > frame.bottom);
				return [$$(".machine").length, bad.length, $("#cluster").scrollWidth - $("#cluster").clientWidth];
			})()`))
		}
	}
}
