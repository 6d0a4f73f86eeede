// Follows the cluster's overview, which dashboard.Overview describes.

import { events } from "./api.js";

export const view = { connected: null, self: "", nodes: [], links: [], instances: [], downloads: [], problems: [], selected: "" };

const watchers = [];
export const watch = (watcher) => watchers.push(watcher);

let links = new Map();

export function update(parts) {
  Object.assign(view, parts);
  if (parts.links) links = new Map(view.links.map((link) => [link.from + link.to, link]));
  if (!nodeOf(view.selected)?.live) view.selected = view.self;
  for (const watcher of watchers) watcher(parts);
}

export const nodeOf = (id) => view.nodes.find((node) => node.id === id);
export const nameOf = (id) => nodeOf(id)?.name ?? id;
export const liveNodes = () => view.nodes.filter((node) => node.live);
export const linkBetween = (a, b) => links.get(a + b) ?? links.get(b + a);

// shardsOn returns the ranks that a node has, each with its instance.
export function shardsOn(node) {
  return view.instances.flatMap((instance) => instance.ranks.filter((rank) => rank.node === node.id).map((rank) => ({ rank, instance })));
}

const hues = new Map();

// hueOf returns the class that colours an instance, for as long as it is there.
export function hueOf({ id }) {
  if (!hues.has(id)) {
    const taken = view.instances.map((other) => hues.get(other.id));
    hues.set(id, [0, 1, 2, 3, 4, 5].find((hue) => !taken.includes(hue)) ?? hues.size % 6);
  }
  return `hue${hues.get(id)}`;
}

// follow never returns. A hidden tab lets go of its connection, since a browser has only six for a server.
export async function follow() {
  for (;;) {
    const hidden = new AbortController();
    document.addEventListener("visibilitychange", () => hidden.abort(), { signal: hidden.signal });
    try {
      if (document.hidden) await new Promise((resolve) => (hidden.signal.onabort = resolve));
      for await (const [, parts] of events("GET", "cluster/events", undefined, hidden.signal)) update({ ...parts, connected: true });
    } catch (error) {
      if (hidden.signal.aborted) continue;
      console.warn(error);
      update({ connected: false });
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
    hidden.abort();
  }
}
