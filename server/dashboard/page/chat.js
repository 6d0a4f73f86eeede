// The conversation. It lives only in this tab.

import { byId, h, render } from "./dom.js";
import { shortName } from "./format.js";
import { streamReply } from "./reply.js";
import { view, watch } from "./view.js";

const select = byId("chat-model");
const turns = byId("turns");
const prompt = byId("prompt");
const send = byId("send");

let messages = [];
let underWay = null; // its AbortController

export function chatWith(model) {
  select.value = model;
  prompt.focus();
}

function draw() {
  const inUse = messages.length > 0 && select.value; // a request loads it again if its instance has gone
  const models = [...new Set([...view.instances.map((instance) => !instance.image && instance.model), inUse].filter(Boolean))].sort();
  const distinct = new Set(models.map(shortName)).size === models.length;
  render(select, models.map((model) => h("option", { key: model, value: model }, distinct ? shortName(model) : model)));
  select.hidden = models.length === 0;
  turns.dataset.hint = select.hidden ? "Launch a model to chat with it." : "Ask something. The conversation stays in this tab.";
  render(send, underWay ? "Stop" : "Send");
  send.disabled = !underWay && (select.hidden || !prompt.value.trim());
}

// following makes a change, and stays at the end of the conversation if that is where the user was.
function following(change) {
  const atEnd = turns.scrollHeight - turns.scrollTop - turns.clientHeight < 24;
  change();
  if (atEnd) turns.scrollTop = turns.scrollHeight;
}

const addTurn = (role, textContent) => turns.appendChild(Object.assign(document.createElement("article"), { className: role, textContent }));

async function ask() {
  const [history, question] = [messages, prompt.value.trim()];
  history.push({ role: "user", content: question });
  addTurn("user", question);
  turns.scrollTop = turns.scrollHeight;
  prompt.value = "";
  underWay = new AbortController();
  draw();
  const answer = await streamReply(addTurn("assistant"), { model: select.value, messages: history }, underWay.signal, following);
  if (answer) history.push({ role: "assistant", content: answer });
  else history.pop(); // many templates insist that the roles alternate
  if (!answer && history === messages) prompt.value ||= question;
  underWay = null;
  draw();
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  prompt.focus();
  if (underWay) underWay.abort();
  else ask();
};

prompt.oninput = draw;

prompt.onkeydown = (event) => {
  if (event.key === "Escape") underWay?.abort();
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!underWay) send.click();
};

byId("chat-clear").onclick = () => {
  underWay?.abort();
  messages = [];
  turns.replaceChildren();
  draw();
  prompt.focus();
};

watch(draw);
draw();
