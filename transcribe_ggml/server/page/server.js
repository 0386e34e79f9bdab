// Requests to the server, with its key.

import { $ } from "./dom.js";
import { FORMATS } from "./formats.js";
import { dismiss, notify } from "./messages.js";
import { offer } from "./options.js";
import { readSetting, writeSetting } from "./storage.js";

export const CONNECTION_LOST = "the connection to the server was lost";

let key = readSetting("sessionStorage", "key") ?? "";
let keyQuestion = null; // while it is open

async function request(path, options) {
  const bytes = String.fromCharCode(...new TextEncoder().encode(key)); // a header takes no other characters
  const response = await fetch(path, { headers: key ? { Authorization: `Bearer ${bytes}` } : {}, ...options }).catch(() => {
    throw new Error(options?.body ? CONNECTION_LOST : "the server cannot be reached; check that it is running");
  });
  if (response.ok) return response;
  const error = (await response.json().catch(() => null))?.error;
  throw Object.assign(new Error(error?.message ?? `the server answered ${response.status}`), { status: response.status, code: error?.code });
}

// Whether the user gave one.
function askForKey(wasWrong) {
  $("wrong-key").hidden = !wasWrong;
  $("unlock").showModal();
  $("key").select();
  return new Promise((resolve) => {
    $("stay-locked").onclick = $("unlock").oncancel = () => resolve(false);
    $("unlock").onsubmit = (event) => {
      event.preventDefault();
      writeSetting("sessionStorage", "key", (key = $("key").value.trim()));
      resolve(true);
    };
  });
}

// Gives /info, or else null and a message whose button calls `retry`. It comes before each job, because a browser
// tells nothing of why a WebSocket or a long upload failed.
export async function connect(retry) {
  try {
    for (let tries = 0; ; tries++) {
      try {
        const info = await (await request("info")).json();
        dismiss("server");
        offer(info);
        return info;
      } catch (error) {
        if (error.status !== 401) throw error;
        const given = await (keyQuestion ??= askForKey(tries > 0).finally(() => (keyQuestion = null)));
        if (!given) throw new Error("this server needs its API key");
      }
    }
  } catch (error) {
    notify("server", `${error.message}.`, retry);
    return null;
  } finally {
    $("unlock").close();
  }
}

const formats = Object.keys(FORMATS).map((format) => ["formats", format]);

// The events of /transcribe.
export async function* transcribeFile(file, { model, language, vocabulary }, signal) {
  const body = new FormData();
  const fields = { model, language, vocabulary, playback: true, file };
  for (const [name, value] of [...formats, ...Object.entries(fields)]) body.append(name, value);
  const response = await request("transcribe", { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error(CONNECTION_LOST);
    const whole = (rest + value).split("\n\n");
    rest = whole.pop();
    for (const event of whole.map((text) => JSON.parse(text.slice("data: ".length)))) {
      if (event.type === "error") throw Object.assign(new Error(event.error.message), { code: event.error.code });
      yield event;
      if (event.type === "done") return;
    }
  }
}

// A WebSocket to /live. The vocabulary goes in its first message.
export function openStream({ model, language }, rate) {
  const query = new URLSearchParams([...formats, ...Object.entries({ model, language, sample_rate: rate })]);
  const escapedKey = encodeURIComponent(key).replaceAll("(", "%28").replaceAll(")", "%29");
  return new WebSocket(new URL(`live?${query}`, location).href.replace("http", "ws"), ["transcribe", `bearer.${escapedKey}`]);
}
