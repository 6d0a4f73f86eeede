// The cluster's totals, its problems, and the table of its machines.

import { h } from "./dom.js";
import { byteRate, bytes, dotted, figure, flops, linkFacts, sentence } from "./format.js";
import { fact, heading, meter, notice, state } from "./parts.js";
import { linkBetween, liveNodes, nameOf, view } from "./view.js";

const devices = { cpu: "CPU", metal: "Metal", cuda: "CUDA" };
const sum = (all, field) => all.reduce((total, each) => total + each[field], 0);

export function totals() {
  const live = liveNodes();
  const lost = view.nodes.length - live.length;
  const bandwidth = sum(live, "bandwidth");
  const running = view.instances.filter((instance) => instance.tasks > 0);
  return [
    fact("Machines", live.length, lost > 0 && `and ${lost} lost`),
    fact("Free memory", bytes(sum(live, "free_bytes")), `of ${bytes(sum(live, "memory_bytes"))}`),
    fact("Memory bandwidth", bandwidth > 0 ? byteRate(bandwidth) : "–"),
    running.length > 0 ? fact("Generating", figure(sum(running, "measured_tok_s")), "tok/s") : fact("Generating", "Idle"),
  ];
}

export function problems() {
  const most = 3;
  const lost = view.nodes.filter((node) => !node.live).map((node) => node.name);
  const all = view.problems.map(({ node, text }) => notice("warn", h("b", null, `${nameOf(node)}: `), text));
  return [
    lost.length > 0 && notice("bad", h("b", null, `Lost: ${lost.join(", ")}. `), "A machine comes back by itself once exoc serve runs there and can be reached."),
    all.slice(0, most),
    all.length > most && h("details", { key: "more" }, h("summary", null, `${all.length - most} more`), all.slice(most)),
  ];
}

export function machines() {
  const columns = ["Machine", "Free memory", "Speed", `Link from ${nameOf(view.selected)}`];
  return [
    heading("Machines", view.nodes.length),
    h("div.card", null, h("table", null,
      h("thead", null, h("tr", null, columns.map((name) => h("th", { scope: "col" }, name)))),
      h("tbody", null, view.nodes.map(row)))),
  ];
}

const pair = (first, second) => [h("div", null, first), h("small", null, second)];

function row(node) {
  const name = h("th", { scope: "row" }, pair(node.name, dotted(node.chip, devices[node.device]) || node.addresses[0]));
  if (!node.live) return h("tr", { key: node.id }, name, h("td", { colspan: 3 }, state("lost")));
  const link = linkBetween(view.selected, node.id);
  const [speed, rest] = link ? linkFacts(link) : [node.id === view.selected ? "" : "Not yet measured"];
  return h("tr", { key: node.id }, name,
    h("td", null, h("div", null, bytes(node.free_bytes), h("small", null, ` of ${bytes(node.memory_bytes)}`)),
      meter(1 - node.free_bytes / (node.memory_bytes || 1), "Memory that is not free")),
    h("td", null, node.bandwidth > 0 ? pair(byteRate(node.bandwidth), flops(node.compute)) : h("small", null, "Not yet measured")),
    h("td", null, pair(speed, link?.problem ? sentence(link.problem) : dotted(rest, link?.interface))));
}
