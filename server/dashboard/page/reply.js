// One reply, as it streams in.

import { events } from "./api.js";
import { h, render } from "./dom.js";
import { count, dotted, duration, percent, sentence, shortName, tokenRate } from "./format.js";
import { Markdown } from "./markdown.js";
import { notice } from "./parts.js";

// streamReply fills an element, and returns the reply's text however it ends. Each change of the page is passed to change, which makes it.
export async function streamReply(element, request, signal, change) {
  const [thought, summary, reasoning, content, footer] = ["details", "summary", "div", "div", "footer"].map((tag) => document.createElement(tag));
  reasoning.className = content.className = "markdown";
  thought.hidden = true;
  thought.append(summary, reasoning);
  element.append(thought, content, footer);
  element.setAttribute("aria-busy", true);

  const texts = { reasoning_content: new Markdown(reasoning), content: new Markdown(content) };
  const unshown = { reasoning_content: "", content: "" };
  const began = performance.now();
  let [text, status, pieces, first, thinking, stats, ending, failure, timer] = ["", "Waiting", 0];
  let pause = 0;

  const draw = () => change(() => {
    const start = performance.now();
    for (const field in texts) {
      if (unshown[field]) texts[field].append(unshown[field]);
      unshown[field] = "";
    }
    thought.hidden = thinking === undefined;
    render(summary, status && !text ? "Thinking…" : `Thought for ${duration(thinking / 1000)}`);
    const speed = stats && dotted(tokenRate(stats.generation_tps), count(stats.generation_tokens, "token"), first && `first\u00a0after\u00a0${((first - began) / 1000).toFixed(2)}\u00a0s`);
    render(footer, failure && notice("bad", sentence(failure)), status ? h("span.state.busy", null, status) : dotted(shortName(request.model), speed, ending));
    pause = 8 * (performance.now() - start); // a block that has grown huge must not take all of the page's time
    timer = null;
  });

  const take = ({ delta = {}, finish_reason: reason } = {}) => {
    if (reason === "length") ending = "cut off at the limit";
    if (!delta.content && !delta.reasoning_content) return;
    const now = performance.now();
    first ??= now;
    status = now - first > 500 ? `About ${tokenRate(Math.round((10000 * pieces) / (now - first)) / 10)}` : "Writing";
    pieces++;
    if (delta.reasoning_content) thinking = now - first + 1;
    for (const field in texts) unshown[field] += delta[field] ?? "";
    text += delta.content ?? "";
  };

  draw();
  try {
    for await (const [name, value] of events("POST", "v1/chat/completions", { ...request, stream: true }, signal)) {
      if (name === "data") take(value.choices[0]);
      if (name === "generation_stats") stats = value;
      if (name === "prefill_progress") status = `Reading the prompt ${percent(value.PrefillProgressChunk.processed_tokens / value.PrefillProgressChunk.total_tokens)}`;
      timer ??= setTimeout(draw, Math.max(pause, 30));
    }
  } catch (error) {
    if (signal.aborted) ending = "stopped";
    else failure = error.message;
  }
  clearTimeout(timer);
  status = "";
  draw();
  element.removeAttribute("aria-busy");
  return text;
}
