// The dialog in which a model is found, previewed and launched.

import { call } from "./api.js";
import { byId, h, render } from "./dom.js";
import { copyRow } from "./downloads.js";
import { bytes, count, dotted, figure, sentence, shortName } from "./format.js";
import { fact, notice } from "./parts.js";
import { planLine, rankTable, reasons, stepTime } from "./plan.js";
import { liveNodes, view, watch } from "./view.js";

const dialog = byId("picker");
const search = byId("search");
const form = byId("wish");

let models = [];
let listError = "";
let chosen = "";
let cursor = ""; // the name that Enter would choose
let preview = null; // null while it is on its way
let previewing = new AbortController();
let launching = false;
let listing = Promise.resolve();
let listWanted = false;

export function openPicker() {
  dialog.showModal();
  list();
  plan();
}

// list has one request under way and one waiting, at most.
function list() {
  if (listWanted) return;
  listWanted = true;
  listing = listing.then(async () => {
    listWanted = false;
    try {
      ({ models, problem: listError } = await call("GET", "cluster/models"));
    } catch (error) {
      listError = error.message;
    }
    draw();
  });
}

const chosenModel = () => models.find((model) => model.name.toLowerCase() === chosen.toLowerCase());

function wish() {
  const { nodes, split, quantize, context } = form.elements;
  return { model: chosen, nodes: Number(nodes.value), split: split.value, quantize: quantize.value, context: chosenModel()?.image ? 0 : Number(context.value) };
}

async function plan() {
  previewing.abort();
  const { signal } = (previewing = new AbortController());
  preview = null;
  byId("launch-error").textContent = "";
  draw();
  await new Promise((resolve) => setTimeout(resolve, 150)); // a number may be half typed
  if (!chosen || signal.aborted) return;
  const answer = await call("POST", "cluster/plans", wish(), signal).catch((error) => ({ refusal: error.message }));
  if (signal.aborted) return;
  preview = answer;
  draw();
  list(); // a model that was typed now has a size
}

function choose(name) {
  chosen = cursor = name;
  plan();
}

function matches() {
  const typed = search.value.trim();
  const words = typed.toLowerCase().split(/\s+/);
  const found = models.filter((model) => words.every((word) => `${model.name} ${model.image ? "images" : ""}`.toLowerCase().includes(word)));
  const isNew = /^[\w.-]+\/\S+$/.test(typed) && !found.some((model) => model.name.toLowerCase() === typed.toLowerCase());
  return isNew ? [...found, { name: typed, copies: [], typed: true }] : found;
}

function option(model, index) {
  const { name, copies } = model;
  const whole = copies.filter((copy) => copy.have_bytes > 0 && copy.have_bytes >= copy.bytes).length;
  const props = { key: name, id: `model-${index}`, role: "option", "aria-selected": String(name === chosen), class: name === cursor && "cursor" };
  return h("li", { ...props, onclick: () => choose(name) },
    h("div", null, shortName(name)),
    h("small", null, dotted(name.slice(0, Math.max(name.lastIndexOf("/"), 0)), model.image && "images", model.bytes > 0 && bytes(model.bytes), model.typed && "look on the hub"),
      whole > 0 && h("span.good", null, ` · on ${count(whole, "machine")}`)));
}

function planned() {
  if (!preview) return h("p.empty", null, h("span.state.busy", null, "Planning"));
  if (preview.refusal) return notice("bad", sentence(preview.refusal));
  const { plan } = preview;
  return h("div.card.hue0", null,
    h("dl", null,
      plan.step_s ? stepTime(plan) : [fact("Predicted reply", figure(plan.decode_tok_s), "tok/s"), fact("Predicted prompt", figure(plan.prefill_tok_s), "tok/s")],
      fact("Memory", bytes(plan.ranks.reduce((sum, rank) => sum + rank.bytes, 0)))),
    h("small", null, planLine(plan)), rankTable(plan), reasons(plan));
}

function copies() {
  const held = chosenModel()?.copies ?? [];
  const rows = liveNodes().map((node) => copyRow(held.find((copy) => copy.node === node.id) ?? { node: node.id, model: chosen, have_bytes: 0 }, node.name));
  return [h("h4", null, "Files"), h("small", null, "A launch fetches what each machine needs by itself."), h("ul.copies", null, rows)];
}

function draw() {
  const found = matches();
  render(byId("models"), found.map(option),
    listError && h("li.bad", { role: "none" }, sentence(listError)),
    found.length === 0 && h("li.empty", { role: "none" }, "Nothing matches. Any hub id will do, in the form owner/name."));
  search.setAttribute("aria-activedescendant", byId("models").querySelector(".cursor")?.id ?? "");
  const most = Math.max(liveNodes().length, form.elements.nodes.value);
  render(form.elements.nodes, Array.from({ length: most + 1 }, (_, n) => h("option", { value: n }, n || "Fastest")));
  form.hidden = !chosen;
  form.elements.context.parentNode.hidden = form.querySelector("[value=context]").hidden = Boolean(chosenModel()?.image);
  byId("unchosen").hidden = Boolean(chosen);
  render(byId("chosen"), chosen);
  render(byId("preview"), planned());
  render(byId("copies"), copies());
  render(byId("launch"), launching ? "Launching…" : "Launch");
  byId("launch").disabled = launching || !preview?.plan;
}

search.oninput = () => {
  cursor = matches()[0]?.name;
  draw();
};

search.onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "Enter" && cursor) choose(cursor);
  if (!step) return;
  event.preventDefault();
  const names = matches().map((model) => model.name);
  cursor = names[names.indexOf(cursor) + step] ?? cursor;
  draw();
  byId("models").querySelector(".cursor")?.scrollIntoView({ block: "nearest" });
};

form.oninput = plan;

form.onsubmit = async (event) => {
  event.preventDefault();
  launching = true;
  draw();
  try {
    await call("POST", "cluster/instances", wish());
    dialog.close();
  } catch (error) {
    byId("launch-error").textContent = sentence(error.message);
  }
  launching = false;
  draw();
};

// The list holds until files change, and a plan for as long as the same machines and instances are there.
let seen = {};
watch((parts) => {
  const before = seen;
  seen = { files: String(view.nodes.map((node) => node.stored_bytes)), present: String([...liveNodes(), ...view.instances].map(({ id }) => id)) };
  if (!dialog.open) return;
  if (parts.downloads || seen.files !== before.files || seen.present !== before.present) list();
  if (seen.present !== before.present && !launching && !byId("launch-error").textContent) plan();
});
