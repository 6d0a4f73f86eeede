// Markdown's blocks. HTML is text like any other. A line is read once for each block that it is nested in, so time is linear.

import { h, render } from "./dom.js";
import { inline } from "./inline.js";
import { codeBlock } from "./parts.js";

const mostDepth = 8;
const mostColumns = 64;

const fence = /^( *)(`{3,}(?!`)(?=[^`]*$)|~{3,})(.*)/s;
const title = /^ {0,3}(#{1,6}) (.*)/s;
const quoted = /^ {0,3}> ?/;
const bullet = /^( *)(?:[-+*]|(\d{1,9})[.)]) /;
const isRule = (line) => /^(-{3,}|\*{3,}|_{3,})$/.test(line.replaceAll(" ", ""));
const isBlank = (line) => !/\S/.test(line);
const indentOf = (line) => line.search(/[^ ]|$/);
const cellsOf = (line) => line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));

function startsTable(lines, at) {
  if (!lines[at].includes("|") || !lines[at + 1]?.includes("-")) return false;
  const marks = cellsOf(lines[at + 1]);
  return marks.length <= mostColumns && marks.every((mark) => /^:?-+:?$/.test(mark)) && marks.length === cellsOf(lines[at]).length;
}

// until returns the first place, from some on, at which a line passes a test or there is none.
function until(lines, at, test) {
  while (at < lines.length && !test(lines[at], at)) at++;
  return at;
}

// Each of these returns a block and where the next may start, or nothing if no such block starts at a line.

function code(lines, at) {
  const [, indent, marks, language] = fence.exec(lines[at]) ?? [];
  if (!marks) return null;
  const end = until(lines, at + 1, (line) => line.trim().startsWith(marks) && !line.trim().replaceAll(marks[0], ""));
  const text = lines.slice(at + 1, end).map((line) => line.slice(Math.min(indentOf(line), indent.length))).join("\n");
  return [codeBlock(text, language.trim().slice(0, 40)), end + 1];
}

function heading(lines, at) {
  const [, marks, text] = title.exec(lines[at]) ?? [];
  return marks && [h(`h${Math.min(marks.length + 2, 6)}`, null, inline(text.trim())), at + 1]; // the page has the first two levels
}

const rule = (lines, at) => isRule(lines[at]) && [h("hr"), at + 1];

function quote(lines, at, depth) {
  const end = depth < mostDepth ? until(lines, at, (line) => !quoted.test(line)) : at;
  return end > at && [h("blockquote", null, nested(lines.slice(at, end).map((line) => line.replace(quoted, "")), depth)), end];
}

function list(lines, at, depth) {
  const first = depth < mostDepth && bullet.exec(lines[at]);
  if (!first) return null;
  const items = [];
  for (let mark; at < lines.length && (mark = bullet.exec(lines[at])) && !mark[2] === !first[2] && !isRule(lines[at]); ) {
    const end = until(lines, at + 1, (line) => !isBlank(line) && indentOf(line) < mark[1].length + 2);
    const rest = lines.slice(at + 1, end).map((line) => line.slice(Math.min(indentOf(line), mark[0].length)));
    items.push(h("li", null, nested([lines[at].slice(mark[0].length), ...rest], depth)));
    at = end;
  }
  return [first[2] ? h("ol", { start: first[2] }, items) : h("ul", null, items), at];
}

function table(lines, at) {
  if (!startsTable(lines, at)) return null;
  const aligns = cellsOf(lines[at + 1]).map((mark) => mark.endsWith(":") && (mark.startsWith(":") ? "center" : "right"));
  const row = (tag, line) => h("tr", null, cellsOf(line).map((cell, column) => h(tag, { class: aligns[column] }, inline(cell))));
  const end = until(lines, at + 2, (line) => !line.includes("|"));
  const body = lines.slice(at + 2, end).map((line) => row("td", line));
  return [h("div.scrolls", { tabindex: 0 }, h("table", null, h("thead", null, row("th", lines[at])), h("tbody", null, body))), end];
}

function paragraph(lines, at) {
  const end = until(lines, at + 1, (line, place) =>
    isBlank(line) || isRule(line) || [fence, title, quoted, bullet].some((start) => start.test(line)) || startsTable(lines, place));
  return [h("p", null, inline(lines.slice(at, end).map((line) => line.trim()).join("\n"))), end];
}

// blocks returns each with the line at which it starts.
function blocks(lines, depth) {
  const found = [];
  for (let at = 0; (at = until(lines, at, (line) => !isBlank(line))) < lines.length; ) {
    let read;
    for (const kind of [code, heading, rule, quote, list, table, paragraph]) read ||= kind(lines, at, depth);
    found.push({ block: read[0], start: at });
    at = read[1];
  }
  return found;
}

const nested = (lines, depth) => blocks(lines, depth + 1).map(({ block }) => block);

// Markdown shows a growing text in an element. Only the last two blocks can still change, so only they are read again.
export class Markdown {
  #element;
  #settled = [];
  #rest = "";

  constructor(element) {
    this.#element = element;
  }

  append(text) {
    const lines = (this.#rest + text.replaceAll("\r", "")).split("\n");
    const found = blocks(lines, 0);
    const open = found.splice(-2);
    for (const { block } of found) this.#settled.push(block);
    this.#rest = lines.slice(open[0]?.start).join("\n");
    render(this.#element, this.#settled, open.map(({ block }) => block));
  }
}
