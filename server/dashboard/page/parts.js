// Small pieces that several panels show.

import { h } from "./dom.js";
import { capital, percent } from "./format.js";

const tones = { ready: "good", running: "good", failed: "bad", lost: "bad", "shutting down": "idle" };

export function state(name, progress) {
  const measured = name === "downloading" || name === "loading";
  return h("span.state", { class: tones[name] ?? "busy" }, capital(name), measured && progress != null && ` ${percent(progress)}`);
}

export function meter(part, label) {
  const props = { role: "progressbar", "aria-label": label, "aria-valuenow": Math.round(100 * part) };
  return h("span.meter", props, h("span", { style: `width: ${100 * Math.min(part, 1)}%` }));
}

export const fact = (name, value, note) => h("div", { key: name }, h("dt", null, name), h("dd", null, value, note && h("small", null, ` ${note}`)));

export const heading = (title, number) => h("h2", null, title, number > 0 && h("span.muted", null, ` ${number}`));

export const notice = (tone, ...content) => h("p.notice", { class: tone }, content);

export function codeBlock(text, language) {
  return h("div.code", null,
    h("div.bar", null, h("span", null, language), h("button.quiet.small", { type: "button", onclick: copy }, "Copy")),
    h("pre", { tabindex: 0 }, h("code", null, text)));
}

// A page that other machines reach by plain HTTP has no navigator.clipboard.
async function copy({ currentTarget: button }) {
  const code = button.closest(".code").querySelector("code");
  const copied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
  if (!copied) getSelection().selectAllChildren(code);
  button.firstChild.data = copied || document.execCommand("copy") ? "Copied" : "Selected";
  setTimeout(() => (button.firstChild.data = "Copy"), 1500);
}
