// One picture, as it is made.

import { events } from "./api.js";
import { h } from "./dom.js";
import { count, dotted, duration, sentence, shortName } from "./format.js";
import { meter, notice } from "./parts.js";

const phases = { encoding: "Reading the prompt", decoding: "Finishing" };

function formOf(request, inputs) {
  const form = new FormData();
  for (const [name, value] of Object.entries(request)) form.append(name, typeof value === "object" ? JSON.stringify(value) : value);
  for (const { file } of inputs) form.append("image[]", file);
  return form;
}

// paint keeps a painting up to date until its request ends, however it does, and calls draw at each change.
export async function paint(painting, inputs, signal, draw) {
  const [began, request] = [performance.now(), { ...painting.request, stream: true, event_format: "openai" }];
  const [path, body] = inputs.length > 0 ? ["edits", formOf(request, inputs)] : ["generations", request];
  painting.status = "Waiting for the model";
  draw();
  try {
    for await (const [name, value] of events("POST", `v1/images/${path}`, body, signal)) {
      if (name === "progress") {
        Object.assign(painting, { step: value.step, steps: value.steps });
        painting.status = phases[value.phase] ?? `Step ${Math.min(value.step + 1, value.steps)} of ${value.steps}`;
      } else {
        const bytes = Uint8Array.from(atob(value.b64_json), (character) => character.charCodeAt(0));
        URL.revokeObjectURL(painting.url);
        painting.url = URL.createObjectURL(new Blob([bytes], { type: `image/${value.output_format}` }));
        if (value.type.endsWith("completed")) painting.made = { size: value.size, seed: value.seed, seconds: (performance.now() - began) / 1000 };
      }
      draw();
    }
  } catch (error) {
    if (!signal.aborted) painting.failure = error.message;
  }
  painting.status = "";
}

export function figureOf({ key, request, status, step, steps, url, made, failure }) {
  const download = () => Object.assign(document.createElement("a"), { href: url, download: `exoc-${made.seed}.${request.output_format}` }).click();
  const facts = made ? dotted(made.size, count(steps, "step"), `seed\u00a0${made.seed}`, duration(made.seconds)) : !failure && "cancelled";
  return h("figure", { key, "aria-busy": String(Boolean(status)) },
    url && h("img", { src: url, alt: request.prompt }),
    status && meter(step / steps || 0, "Steps done"),
    h("figcaption", null,
      h("div", null, h("p", null, request.prompt), h("small", null, status ? h("span.state.busy", null, status) : dotted(shortName(request.model), facts))),
      made && h("button.small", { onclick: download }, "Download")),
    failure && notice("bad", sentence(failure)));
}
