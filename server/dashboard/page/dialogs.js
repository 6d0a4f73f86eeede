// Questions for the user.

import { byId } from "./dom.js";
import { sentence } from "./format.js";

function show(dialog) {
  dialog.returnValue = "";
  if (!dialog.open) dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }));
}

export async function askForKey(wasWrong) {
  byId("wrong-key").textContent = wasWrong ? "The server did not take that key." : "";
  byId("key").value = "";
  await show(byId("unlock"));
  return byId("key").validity.valid ? byId("key").value.trim() : "";
}

// attempt runs something that the user asked for, and tells them if it fails.
export async function attempt(action) {
  try {
    await action();
  } catch (error) {
    byId("mishap").querySelector("p").textContent = sentence(error.message);
    await show(byId("mishap"));
  }
}

export async function confirmDeletion(title, consequence, action) {
  byId("question-title").textContent = title;
  byId("question").querySelector("p").textContent = consequence;
  if (await show(byId("question"))) await attempt(action);
}
