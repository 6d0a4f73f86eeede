// The picture of machines, their links, and the shards that lie on them.

import { h } from "./dom.js";
import { bytes, dotted, linkFacts, percent, shortName } from "./format.js";
import { arrange, curve } from "./layout.js";
import { hueOf, linkBetween, shardsOn, update, view } from "./view.js";

const mostLines = 3;

export function picture(width) {
  if (width === 0) return null;
  const lines = Math.min(Math.max(1, ...view.nodes.map((node) => shardsOn(node).length)), mostLines);
  const layout = arrange(view.nodes.length, width, lines);
  const spots = new Map(view.nodes.map((node, index) => [node.id, layout.spots[index]]));
  const isSelected = (link) => link.from === view.selected || link.to === view.selected;
  const path = (from, to, props) => h("path", { ...props, d: curve(layout, spots.get(from), spots.get(to)) });
  const links = view.links.filter((link) => layout.detail === "full" || isSelected(link));
  const labelled = layout.detail === "least" ? [] : links.filter((link) => layout.open || isSelected(link));
  return [
    h("svg", { width, height: layout.height, role: "group", "aria-label": "Machines and links" },
      h("g.links", null, links.map((link) => path(link.from, link.to, { class: link.problem ? "broken" : layout.open || isSelected(link) ? "near" : "far" }))),
      h("g.rings", null, view.instances.map((instance) => h("g", { key: instance.id, class: `${hueOf(instance)} ${instance.tasks > 0 ? "flowing" : ""}` },
        ring(instance).map(([from, to]) => path(from, to))))),
      h("g", null, view.nodes.map((node) => machine(node, spots.get(node.id), layout))),
      h("g", null, labelled.map((link) => label(link, spots, layout)))),
    view.nodes.length === 1 && h("p.hint", null, "This machine is alone. To add another, run ", h("code", null, "exoc status --join"), " here, and the line that it prints there."),
    view.nodes.length > 2 && !layout.open && h("p.hint", null, "Select a machine to see its links."),
  ];
}

// ring returns the pairs of neighbouring ranks.
function ring({ ranks }) {
  const pairs = ranks.map((rank, index) => [rank.node, ranks[(index + 1) % ranks.length].node]);
  return pairs.slice(0, ranks.length > 2 ? undefined : 1).filter(([from, to]) => linkBetween(from, to));
}

const ruler = document.createElement("canvas").getContext("2d");
const family = getComputedStyle(document.body).fontFamily;
const fonts = { name: "600 13px", note: "11.5px", strong: "600 11.5px" }; // as in cluster.css

function widthOf(text, kind) {
  ruler.font = `${fonts[kind]} ${family}`;
  return ruler.measureText(text).width;
}

// text is cut to the room that it has, since SVG has no ellipsis.
function text(kind, content, x, y, room, props) {
  const letters = [...content.slice(0, 80)];
  while (letters.length > 1 && widthOf(content, kind) > room) {
    letters.pop();
    content = `${letters.join("").trimEnd()}…`;
  }
  return h(`text.${kind}`, { x, y, ...props }, content);
}

function label(link, spots, { open, narrow }) {
  const [speed, rest] = linkFacts(link);
  const width = Math.max(widthOf(speed, "strong"), widthOf(rest, "note")) + 18;
  const [a, b] = [spots.get(link.from), spots.get(link.to)].sort((p, q) => p.y - q.y);
  const along = a.side * b.side < 0 && a.y !== b.y ? 0.38 : 0.5; // diagonals cross in the middle
  const { port, side } = spots.get(link.from === view.selected ? link.to : link.from);
  const x = open ? a.x + along * (b.x - a.x) : port.x - side * (width / 2 + (narrow ? 16 : 10));
  const y = open ? a.y + along * (b.y - a.y) : port.y + (side ? 0 : 28);
  return h("g.label", { key: link.from + link.to, class: link.problem && "broken", transform: `translate(${x} ${y})` },
    h("title", null, link.problem || link.interface),
    h("rect", { x: -width / 2, y: -18, width, height: 36, rx: 8 }),
    h("text.strong", { y: rest ? -3 : 4 }, speed), h("text.note", { y: 11 }, rest));
}

// memory shows each shard in its instance's colour, and then all else that is not free.
function memory(node, shards, x, y, room) {
  const scale = room / (node.memory_bytes || Infinity);
  const bar = (name, from, width) => h("rect", { class: name, x: x + from, y, width: Math.max(Math.min(width, room - from), 0), height: 5, rx: 2.5 });
  let at = 0;
  return h("g.memory", null, bar("track", 0, room), bar("taken", 0, (node.memory_bytes - node.free_bytes) * scale),
    shards.map(({ rank, instance }) => {
      const width = Math.max(rank.bytes * scale, 5);
      at += width + 1;
      return bar(hueOf(instance), at - width - 1, width);
    }));
}

function describe({ rank }) {
  if (rank.state === "ready" || rank.state === "running") return rank.part;
  return rank.state === "downloading" || rank.state === "loading" ? `${rank.state} ${percent(rank.progress)}` : rank.state;
}

function full(node, shards, { width }) {
  const room = width - 24;
  const free = node.live ? `${bytes(node.free_bytes)} free` : "";
  const listed = shards.length > mostLines ? shards.slice(0, mostLines - 1) : shards;
  const below = (index) => 78 + 19 * index;
  return [
    text("name", node.name, 12, 23, room),
    text("note", node.live ? node.chip : "Lost", 12, 40, room - widthOf(free, "note") - 8),
    text("note", free, width - 12, 40, room, { class: "end" }),
    memory(node, shards, 12, 50, room),
    listed.map((shard, index) => h("g.shard", { class: hueOf(shard.instance) },
      h("rect", { x: 12, y: below(index) - 8, width: 8, height: 8, rx: 2.5 }),
      text("note", shortName(shard.instance.model), 26, below(index), room - 22 - widthOf(describe(shard), "strong")),
      text("strong", describe(shard), width - 12, below(index), room, { class: "end" }))),
    shards.length > listed.length && text("note", `and ${shards.length - listed.length} more`, 26, below(listed.length), room),
    shards.length === 0 && node.live && text("note", "No shards", 12, below(0), room),
  ];
}

function brief(node, shards, { width }) {
  const note = !node.live ? "Lost" : shards.length > 1 ? `${shards.length} shards` : shards.length > 0 ? describe(shards[0]) : "";
  return [
    text("name", node.name, 12, 21, width - 30 - widthOf(note, "note")),
    text("note", note, width - 12, 21, width, { class: "end" }),
    memory(node, shards, 12, 30, width - 24),
  ];
}

const least = (node, shards, { width }) => [text("strong", node.name, 8, 16, width - 80), memory(node, shards, width - 64, 10, 56)];

function machine(node, { x, y }, { box, detail, open }) {
  const shards = shardsOn(node);
  const summary = dotted(node.name, node.live ? `${bytes(node.free_bytes)} free` : "lost", ...shards.map((shard) => `${shard.instance.model}: ${describe(shard)}`));
  const selected = node.id === view.selected;
  const select = () => update({ selected: node.id });
  const props = { key: node.id, class: !node.live ? "lost" : selected && !open && "selected", transform: `translate(${x - box.width / 2} ${y - box.height / 2})` };
  return h("g.machine", { ...props, role: "button", tabindex: 0, "aria-pressed": String(selected), onclick: select, onfocus: select },
    h("title", null, summary),
    h("rect.box", { ...box, rx: detail === "least" ? 6 : 10 }),
    { full, brief, least }[detail](node, shards, box));
}
