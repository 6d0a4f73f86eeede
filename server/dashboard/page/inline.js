// Markdown within a line: code, emphasis and links. It makes one pass, and no pattern here reads a character more than a few times.

import { h } from "./dom.js";

const mostOpen = 8; // of each mark, which bounds the nesting
const token = /\\[!-/:-@[-`{-~]|`+|\*+|_+|~~+|!?\[|\]|https?:\/\/[^\s<>()[\]*`"]*[^\s<>()[\]*`".,;:!?'_~]/g;
const destination = /\(((?:[^\s()]|\([^\s()]{0,200}\)){0,2000})(?: "[^"\n]{0,200}")?\)/y;

// link leaves as text all that does not lead to the web or to mail. An image is only ever a link, so nothing is fetched.
function link(href, content) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return h("span", null, content);
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, content);
}

// closers maps the place of each run of backticks to that of the next of its length.
function closers(text) {
  const next = new Map();
  const last = new Map();
  for (const { 0: run, index } of text.matchAll(/`+/g)) {
    next.set(last.get(run.length), index);
    last.set(run.length, index);
  }
  return next;
}

export function inline(text) {
  const out = [];
  const open = { "*": [], _: [], "~": [], "[": [] }; // places in out, whose text is the mark until it is closed
  const code = closers(text);
  let at = 0;

  const begin = (stack, mark) => {
    if (stack.length < mostOpen) stack.push(out.length);
    out.push(mark);
  };
  const takeAfter = (place) => {
    for (const stack of Object.values(open)) while (stack.at(-1) > place) stack.pop();
    return out.splice(place + 1);
  };
  const emphasize = (run, before = " ", after = " ") => {
    const stack = open[run[0]];
    const side = (inner, outer) => /\S/.test(inner) && !(/[\p{L}\p{N}]/u.test(outer) && run[0] === "_") &&
      !(/[\p{P}\p{S}]/u.test(inner) && /[A-Za-z0-9]/.test(outer));
    if (run.length > (run[0] === "~" ? 2 : 3)) return out.push(run);
    while (run && stack.length > 0 && side(before, after)) {
      const place = stack.at(-1);
      const used = Math.min(run.length, out[place].length, 2);
      out.push(h(run[0] === "~" ? "del" : used === 2 ? "strong" : "em", null, takeAfter(place)));
      [run, out[place]] = [run.slice(used), out[place].slice(used)];
      if (!out[place]) stack.pop();
    }
    return run && side(after, before) ? begin(stack, run) : out.push(run);
  };
  const closeBracket = () => {
    const place = open["["].pop();
    destination.lastIndex = at;
    const found = place !== undefined && destination.exec(text);
    if (!found) return out.push("]");
    const content = takeAfter(place);
    [at, open["["]] = [destination.lastIndex, []];
    out[place] = link(found[1], content.some(Boolean) ? content : found[1]);
  };

  for (let found; (token.lastIndex = at), (found = token.exec(text)); ) {
    const { 0: mark, index } = found;
    out.push(text.slice(at, index));
    at = index + mark.length;
    if (mark[0] === "\\") out.push(mark[1]);
    else if (mark[0] === "h") out.push(open["["].length > 0 ? mark : link(mark, mark));
    else if (mark.endsWith("[")) begin(open["["], mark);
    else if (mark === "]") closeBracket();
    else if (mark[0] !== "`") emphasize(mark, text[index - 1], text[at]);
    else if (!code.has(index)) out.push(mark);
    else {
      out.push(h("code", null, text.slice(at, code.get(index))));
      at = code.get(index) + mark.length;
    }
  }
  out.push(text.slice(at));
  return joinTexts(out);
}

function joinTexts(parts) {
  const joined = [];
  for (const part of parts) {
    if (typeof part === "string" && typeof joined.at(-1) === "string") joined[joined.length - 1] += part;
    else joined.push(part);
  }
  return joined;
}
