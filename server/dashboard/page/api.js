// Calls the server, with its key if it has one.

import { askForKey } from "./dialogs.js";

const keyName = "exoc-api-key";

async function request(method, path, body, signal) {
  const isForm = body instanceof FormData;
  for (;;) {
    const key = sessionStorage.getItem(keyName);
    const headers = key ? { Authorization: `Bearer ${key}` } : {};
    if (!isForm) headers["Content-Type"] = "application/json";
    const response = await fetch(path, { method, headers, signal, body: isForm ? body : body && JSON.stringify(body) }).catch((error) => {
      throw signal?.aborted ? error : new Error("the server cannot be reached; check that exoc serve is running");
    });
    if (response.ok) return response;
    if (response.status !== 401) {
      const failure = await response.json().catch(() => null);
      throw new Error(failure?.error?.message ?? `the server answered with status ${response.status}`);
    }
    sessionStorage.setItem(keyName, await askForKey(Boolean(key)));
  }
}

export const call = async (...how) => (await request(...how)).json();

// events yields the lines of server-sent events as [name, value], where the name of a data line is "data", and that of a
// comment is its first word. It ends at "[DONE]", and any other end is an error.
export async function* events(method, path, body, signal) {
  const reader = (await request(method, path, body, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value: text } = await reader.read().catch(() => ({}));
    if (text === undefined) throw new Error("the connection to the server broke");
    const lines = (rest + text).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      const [, comment, json] = /^(?:data:|: (\w+)) (\{.*)/s.exec(line) ?? [];
      const value = json && JSON.parse(json);
      if (value?.error) throw new Error(value.error.message);
      if (value) yield [comment ?? "data", value];
    }
  }
}
