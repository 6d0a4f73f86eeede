// Files on their way to a machine.

import { call } from "./api.js";
import { attempt, confirmDeletion } from "./dialogs.js";
import { h } from "./dom.js";
import { byteRate, bytes, dotted, duration, sentence } from "./format.js";
import { heading, meter } from "./parts.js";
import { nameOf, view } from "./view.js";

const pathOf = ({ node, id }) => `${encodeURIComponent(node)}/${encodeURIComponent(id)}`;

export function downloads() {
  return view.downloads.length > 0 && [
    heading("Downloads", view.downloads.length),
    h("ul.card.copies", null, view.downloads.map((copy) => copyRow(copy, `${copy.model} on ${nameOf(copy.node)}`))),
  ];
}

function progress({ download: d, problem, have_bytes: have, bytes: all }) {
  if (problem && !d) return h("span.bad", null, sentence(problem));
  if (!d) return have === 0 ? "Not here" : have < all ? `${bytes(have)} of ${bytes(all)}` : `All ${bytes(all)}`;
  return dotted(
    `${bytes(d.done_bytes)} of ${bytes(d.bytes)}`,
    d.bytes_s > 0 && dotted(byteRate(d.bytes_s), `${duration((d.bytes - d.done_bytes) / d.bytes_s)} left`),
    d.from.length > 0 && `from ${d.from.map((source) => (source === "hub" ? "the hub" : nameOf(source))).join(", ")}`,
  );
}

// copyRow shows a dashboard.Copy, with what the user can do to it.
export function copyRow(copy, title) {
  const { node, model, download, have_bytes: have } = copy;
  const start = () => attempt(() => call("POST", "cluster/downloads", { node, model }));
  const cancel = () => attempt(() => call("DELETE", `cluster/downloads/${pathOf(copy)}`));
  const remove = () => confirmDeletion(`Delete ${model} from ${nameOf(node)}?`, `This frees up to ${bytes(have)} of its disk.`,
    () => call("DELETE", `cluster/files/${pathOf(copy)}`));
  const button = (label, action) => h("button.small", { type: "button", "aria-label": `${label}: ${title}`, onclick: action }, label);
  return h("li", { key: node + model },
    h("div", null, h("div", null, title), download && meter(download.done_bytes / (download.bytes || 1), title), h("small", null, progress(copy))),
    download ? button("Cancel", cancel) : (have === 0 || have < copy.bytes) && button(have > 0 ? "Resume" : "Download", start),
    !download && (have > 0 || copy.problem) && !copy.foreign && button("Delete", remove));
}
