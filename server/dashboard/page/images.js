// The pane in which pictures are made and edited. They live only in this tab.

import { call } from "./api.js";
import { byId, h, render } from "./dom.js";
import { shortName } from "./format.js";
import { figureOf, paint } from "./painting.js";
import { view, watch } from "./view.js";

const [pane, gallery, form, chooser, submit] = ["images", "gallery", "easel", "image-file", "paint"].map(byId);
const fields = form.elements;

let models = [];
let paintings = [];
let inputs = []; // {file, url}
let underWay = null; // its AbortController

export async function paintWith(model) {
  await list();
  fields.model.value = model;
  draw();
  fields.prompt.focus();
}

async function list() {
  const answer = await call("GET", "v1/models").catch(console.warn); // the top of the page tells of a lost server
  models = answer?.data.filter((model) => model.image).sort((a, b) => a.id.localeCompare(b.id)) ?? models;
  draw();
}

// abilities returns what a request may ask of the chosen model.
const abilities = () => models.find((model) => model.id === fields.model.value)?.image;

function draw() {
  const distinct = new Set(models.map(({ id }) => shortName(id))).size === models.length;
  render(fields.model, models.map(({ id }) => h("option", { key: id, value: id }, distinct ? shortName(id) : id)));
  const can = abilities();
  form.hidden = fields.model.hidden = !can && !underWay;
  gallery.dataset.hint = can ? "Pictures stay in this tab until you download them." : "Launch an image model to make pictures with it.";
  const atEnd = gallery.scrollHeight - gallery.scrollTop - gallery.clientHeight < 24;
  render(gallery, paintings.map(figureOf));
  if (atEnd) gallery.scrollTop = gallery.scrollHeight;
  if (can) drawSettings(can);
  render(submit, underWay ? "Cancel" : can?.inputs ? "Edit" : "Generate");
  submit.formNoValidate = Boolean(underWay);
  submit.disabled = !underWay && (!can || !fields.prompt.value.trim() || (can.inputs > 0 && inputs.length === 0));
}

function drawSettings(can) {
  fields.guidance.disabled = !can.guidance;
  fields.guidance.placeholder = can.guidance;
  fields.negative_prompt.disabled = !can.negative_prompt;
  fields.num_inference_steps.placeholder = can.steps[fields.quality.selectedIndex];
  fields.prompt.placeholder = can.inputs ? "Say what is to change" : "Describe a picture";
  byId("image-inputs").hidden = !can.inputs;
  render(byId("image-inputs"),
    inputs.map((input) => h("button.input", { key: input.url, type: "button", "aria-label": `Remove ${input.file.name}`, onclick: () => keep(inputs.filter((other) => other !== input)) },
      h("img", { src: input.url, alt: "" }))),
    h("button.add", { key: "add", type: "button", onclick: () => chooser.click() }, "Choose, drop or paste a picture"));
}

function keep(wanted) {
  for (const input of inputs) if (!wanted.includes(input)) URL.revokeObjectURL(input.url);
  inputs = wanted;
  draw();
}

// add puts new pictures in place of the oldest, if the model takes no more.
function add(files, event) {
  const most = abilities()?.inputs;
  if (files.length === 0) return;
  event.preventDefault();
  if (most) keep([...inputs, ...[...files].slice(-most).map((file) => ({ file, url: URL.createObjectURL(file) }))].slice(-most));
}

function request() {
  const { model, prompt, size, quality, output_format, partial_images, ...advanced } = Object.fromEntries(new FormData(form));
  const set = Object.entries(advanced).filter(([, value]) => value).map(([name, value]) => [name, fields[name].type === "number" ? Number(value) : value]);
  return { model, prompt: prompt.trim(), size, quality, output_format, partial_images: Number(partial_images), advanced_params: Object.fromEntries(set) };
}

form.onsubmit = async (event) => {
  event.preventDefault();
  if (underWay) return underWay.abort();
  underWay = new AbortController();
  paintings.push({ key: performance.now(), request: request() });
  gallery.scrollTop = gallery.scrollHeight;
  await paint(paintings.at(-1), abilities().inputs ? inputs : [], underWay.signal, draw);
  underWay = null;
  draw();
};

form.addEventListener("invalid", () => (form.querySelector("details").open = true), true);
gallery.addEventListener("load", ({ target }) => target.closest("figure:last-child")?.scrollIntoView({ block: "end" }), true);
pane.oninput = ({ target }) => target !== chooser && draw();
pane.onpaste = (event) => add(event.clipboardData.files, event);
pane.ondragleave = () => pane.classList.remove("dropping");

pane.ondragover = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  pane.classList.toggle("dropping", abilities()?.inputs > 0);
};

pane.ondrop = (event) => {
  pane.ondragleave();
  add(event.dataTransfer.files, event);
};

chooser.onchange = (event) => {
  add(chooser.files, event);
  chooser.value = "";
};

fields.prompt.onkeydown = (event) => {
  if (event.key === "Escape") underWay?.abort();
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!underWay) submit.click();
};

byId("image-clear").onclick = () => {
  underWay?.abort();
  for (const { url } of paintings) URL.revokeObjectURL(url);
  paintings = [];
  keep([]);
};

// The list holds until a download ends, or files or instances change.
let seen;
watch(() => {
  const files = view.downloads.length || view.nodes.map((node) => node.stored_bytes);
  const now = String([files, view.instances.map(({ id }) => id)]);
  if (view.connected && now !== seen) list();
  seen = view.connected && now;
});
draw();
