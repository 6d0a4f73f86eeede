// Ties the panels to the overview.

import { chatWith } from "./chat.js";
import { byId, h, render } from "./dom.js";
import { downloads } from "./downloads.js";
import { paintWith } from "./images.js";
import { instances } from "./instances.js";
import { machines, problems, totals } from "./machines.js";
import { codeBlock } from "./parts.js";
import { openPicker } from "./picker.js";
import { picture } from "./picture.js";
import { follow, nameOf, view, watch } from "./view.js";

function showPane(name) {
  document.body.dataset.pane = name;
  if (name !== "cluster") document.body.dataset.side = name;
  for (const button of byId("panes").children) button.setAttribute("aria-pressed", button.value === name);
}

function openModel({ model, image }) {
  showPane(image ? "images" : "chat");
  (image ? paintWith : chatWith)(model);
}

function draw() {
  if (view.connected === null) return;
  document.body.classList.toggle("stale", !view.connected);
  render(byId("connection"), view.connected ? h("span.state.good", null, nameOf(view.self)) : h("span.state.bad", null, "Reconnecting…"));
  if (!view.self) return;
  render(byId("problems"), problems());
  render(byId("totals"), totals());
  render(byId("picture"), picture(byId("picture").clientWidth));
  render(byId("instances"), instances(openModel, openPicker));
  render(byId("downloads"), downloads());
  render(byId("machines"), machines());
}

for (const button of byId("panes").children) button.onclick = () => showPane(button.value);
byId("open-picker").onclick = openPicker;
byId("open-join").onclick = () => byId("join").showModal();
render(byId("join-command"), codeBlock("exoc status --join", "shell"));
new ResizeObserver(() => requestAnimationFrame(draw)).observe(byId("cluster"));
watch(draw);
follow();
