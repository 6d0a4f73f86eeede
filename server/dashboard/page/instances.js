// The models that run, or are meant to.

import { call } from "./api.js";
import { confirmDeletion } from "./dialogs.js";
import { h } from "./dom.js";
import { figure, sentence } from "./format.js";
import { fact, heading, notice, state } from "./parts.js";
import { planLine, rankTable, reasons, stepTime } from "./plan.js";
import { hueOf, view } from "./view.js";

export function instances(openModel, openPicker) {
  return [
    heading("Instances", view.instances.length),
    view.instances.map((instance) => card(instance, openModel)),
    view.instances.length === 0 && h("div.card.empty", null, h("p", null, "No model is running."), h("button", { onclick: openPicker }, "Pick one")),
  ];
}

function remove({ id, model }) {
  confirmDeletion(`Delete this instance of ${model}?`, "Its memory is freed, and its files stay. Replies that are under way end, unless it has a replica.",
    () => call("DELETE", `cluster/instances/${encodeURIComponent(id)}`));
}

const speed = (name, rate) => (rate > 0 ? fact(name, figure(rate), "tok/s") : fact(name, "–"));

function card(instance, openModel) {
  const { id, model, problem, image } = instance;
  const mended = instance.state === "ready" || instance.state === "running";
  return h("article.card.instance", { key: id, class: hueOf(instance), "aria-label": model },
    h("header", null,
      h("div", null, h("h3", null, model), h("small", null, planLine(instance))),
      state(instance.state),
      h("button.small", { onclick: () => openModel(instance), "aria-label": `${image ? "Make pictures" : "Chat"} with ${model}` }, image ? "Images" : "Chat"),
      h("button.small", { onclick: () => remove(instance), "aria-label": `Delete ${model}` }, "Delete")),
    problem && (mended ? notice("", h("b", null, "Mended. "), sentence(problem)) : notice("bad", sentence(problem))),
    instance.ranks.length > 0 && h("div.body", null,
      rankTable(instance),
      h("dl", null, image ? stepTime(instance) : [speed("Measured", instance.measured_tok_s), speed("Predicted", instance.decode_tok_s)])),
    instance.why.length > 0 && h("details", null, h("summary", null, "Why this plan"), reasons(instance)));
}
