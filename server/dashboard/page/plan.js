// A plan, as an instance and a preview both show it.

import { h } from "./dom.js";
import { bytes, capital, count, dotted, figure, percent, sentence } from "./format.js";
import { fact, meter, state } from "./parts.js";
import { nameOf } from "./view.js";

export function planLine(plan) {
  return dotted(
    plan.ranks.length > 0 && count(plan.ranks.length, "machine"),
    plan.pipelines === 2 && "a group for each branch of guidance",
    plan.ranks.length > (plan.pipelines || 1) && plan.split && `${plan.split} split`,
    plan.quantize,
    plan.context > 0 && `${figure(plan.context)} tokens of context`,
    plan.short && "fewer machines than were asked for",
  );
}

export function rankTable(plan) {
  const rows = plan.ranks.map((rank) => h("tr", { key: rank.node },
    h("th", { scope: "row" }, nameOf(rank.node)),
    h("td.share", null, meter(rank.share, `${percent(rank.share)} of the weights`)),
    h("td", null, capital(rank.part)),
    h("td.number", null, rank.bytes > 0 && bytes(rank.bytes)),
    rank.state && h("td.number", null, state(rank.state, rank.progress))));
  return rows.length > 0 && h("table.ranks", { "aria-label": "Shards" }, h("tbody", null, rows));
}

export const stepTime = (plan) => fact("Predicted step", figure(plan.step_s ?? 0), "s at 1024×1024");

export const reasons = (plan) => h("ul.why", null, plan.why.map((reason) => h("li", null, sentence(reason))));
