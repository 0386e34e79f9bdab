// Sends a file or the microphone to the server, and shows what comes back.

import { openMicrophone } from "./microphone.js";
import { $, add, clear, clock, setAudio, setLength } from "./transcript.js";

const MOST_PLACES = 10;
const links = [...document.querySelectorAll("[data-format]")];
let key = sessionStorage.getItem("key") ?? "", info, running = new AbortController();

const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const setState = (state) => (document.body.dataset.state = state);
const setStatus = (...parts) => ($("status").textContent = parts.filter(Boolean).join(" · "));

function notify(message) {
  $("notice").textContent = capitalised(message);
  $("notice").hidden = !message;
}

async function request(path, options) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(path, { headers, ...options }).catch(() => {
    throw new Error("the server cannot be reached; check that it is running");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `the server answered ${response.status}`, { cause: response.status });
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done; ) {
    const whole = (rest + piece.value).split("\n\n");
    rest = whole.pop();
    yield* whole.map((event) => JSON.parse(event.slice("data: ".length)));
  }
}

function fields() {
  return [
    ["model", $("model").value],
    ["language", $("language").value],
    ...$("keywords").value.split(",").map((term) => ["keywords", term]),
    ...links.map((link) => ["formats", link.dataset.format]),
  ];
}

// Runs `work` in place of whatever was running.
async function begin(name, state, work) {
  running.abort();
  const { signal } = (running = new AbortController());
  clear();
  notify("");
  setState(state);
  $("name").textContent = name;
  $("result").hidden = false;
  try {
    await work(signal);
  } catch (error) {
    if (signal.aborted) return;
    notify(error.message);
    if (document.body.dataset.state !== "done") stopped();
  }
}

function stopped() {
  const empty = !$("transcript").firstChild && !$("final").firstChild;
  setState(empty ? "idle" : "stopped");
  setStatus("Stopped before the end");
  $("result").hidden = empty;
  if (empty) clear();
}

function places(spans) {
  const listed = spans.slice(0, MOST_PLACES).map(([start, end]) =>
    start === end ? `${clock(start)} for an unknown length` : [...new Set([clock(start), clock(end)])].join(" to "));
  return listed.join(", ") + (spans.length > MOST_PLACES ? ` and ${spans.length - MOST_PLACES} more` : "");
}

function lostSpeech({ damage, unrecognized }) {
  return [
    damage.length && `The file is damaged or cut off at ${places(damage)}, so words may be missing.`,
    unrecognized.length && `Speech was not recognized at ${places(unrecognized)}. Listen there, or try another model.`,
  ].filter(Boolean).join("\n");
}

function finish({ transcript, files }, stem, speed) {
  for (const link of links) {
    URL.revokeObjectURL(link.href);
    link.href = URL.createObjectURL(new Blob([files[link.dataset.format]], { type: "application/octet-stream" }));
    link.download = `${stem}.${link.dataset.format}`;
  }
  $("copy").onclick = async () => {
    if (!navigator.clipboard) return getSelection().selectAllChildren($("transcript"));
    await navigator.clipboard.writeText(transcript.text);
    $("copy").textContent = "Copied";
    setTimeout(() => ($("copy").textContent = "Copy"), 1500);
  };
  const count = transcript.segments.reduce((sum, segment) => sum + segment.words.length, 0);
  const language = capitalised(info.language_names[transcript.language] ?? "");
  const nothing = transcript.unrecognized.length ? "No words recognized" : "No speech found";
  setLength(transcript.duration);
  setStatus(clock(transcript.duration), count ? `${count} word${count > 1 ? "s" : ""}` : nothing, language, speed);
  setState("done");
  if (lostSpeech(transcript)) notify(lostSpeech(transcript));
}

function transcribe(file) {
  begin(file.name, "working", async (signal) => {
    if (file.size > info.max_upload * 2 ** 20) throw new Error(`this server takes files of up to ${info.max_upload} MB`);
    $("stop").onclick = () => (running.abort(), stopped());
    $("progress").value = 0;
    setStatus("Listening…");
    setAudio(file);
    const body = new FormData(), began = performance.now();
    for (const [name, value] of [...fields(), ["file", file]]) body.append(name, value);
    for await (const event of events(await request("transcribe", { method: "POST", body, signal }))) {
      if (event.type === "error") throw new Error(event.error.message);
      if (event.type === "done") {
        const took = `done in ${((performance.now() - began) / 1000).toFixed(1)} s`;
        return finish(event, file.name.replace(/(?<=.)\.\w+$/, ""), took);
      }
      add(event.segments);
      setLength(Math.max(event.total, event.done));
      setStatus(event.total ? `${clock(event.done)} of ${clock(event.total)}` : clock(event.done));
      $("progress").value = event.total ? event.done / event.total : 0;
    }
    throw new Error("the connection to the server was lost");
  });
}

function speak() {
  begin("Microphone", "speaking", async (signal) => {
    const unsent = [];
    let socket, samples = 0;
    const send = (...messages) => {
      unsent.push(...messages);
      if (socket?.readyState === WebSocket.OPEN) for (const message of unsent.splice(0)) socket.send(message);
    };
    $("stop").onclick = () => (running.abort(), stopped());
    setStatus("Waiting for the microphone…");
    const microphone = await openMicrophone((block) => {
      if (signal.aborted) return;
      send(block);
      $("level").value = Math.sqrt(Math.max(0, ...block) / 32768);
      setStatus("Listening", clock((samples += block.length) / microphone.rate));
    }).catch((error) => {
      throw new Error(`cannot use the microphone: ${error.message}`);
    });
    if (signal.aborted) return microphone.close();

    const url = new URL(`live?${new URLSearchParams([...fields(), ["sample_rate", microphone.rate]])}`, location);
    const escapedKey = encodeURIComponent(key).replaceAll("(", "%28").replaceAll(")", "%29");
    socket = new WebSocket(url.href.replace("http", "ws"), ["transcribe", `bearer.${escapedKey}`]);
    socket.onopen = () => send();
    signal.onabort = () => socket.close();
    $("stop").onclick = () => microphone.close().then(() => send("end"));

    let ending, failure;
    socket.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      if (event.type === "done") ending = event;
      if (event.type === "error") failure = event.error.message;
      if (event.type !== "update") return;
      $("final").append(event.final);
      $("draft").textContent = event.draft;
      $("draft").scrollIntoView({ block: "nearest" });
    };
    await new Promise((resolve) => (socket.onclose = resolve));
    await microphone.close();
    if (signal.aborted) return;
    if (ending) {
      add(ending.transcript.segments);
      setAudio(microphone.wav());
      finish(ending, "speech");
    }
    if (failure || !ending) throw new Error(failure ?? "the connection to the server was lost");
  });
}

function offerLanguages() {
  const { languages } = info.models[$("model").selectedIndex], chosen = $("language").value || info.language;
  const options = languages.map((code) => new Option(capitalised(info.language_names[code] ?? code), code, false, code === chosen));
  options.sort((a, b) => a.text.localeCompare(b.text));
  // Even for a model of one language, since naming it would keep the text of speech in any other.
  $("language").replaceChildren(new Option("Automatic", "auto"), ...options);
}

async function connect() {
  try {
    info = await (await request("info")).json();
  } catch (error) {
    $("unlock").hidden = error.cause !== 401 && !key;
    return notify(error.cause !== 401 ? error.message : key && "that is not the key");
  }
  notify("");
  $("unlock").hidden = true;
  $("start").hidden = false;
  $("model").replaceChildren(...info.models.map(({ name }) => new Option(name, name)));
  offerLanguages();
}

$("unlock").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("key", (key = $("key").value.trim()));
  connect();
};
$("model").onchange = offerLanguages;
$("speak").onclick = speak;
$("choose").onclick = () => $("file").click();
$("file").onchange = () => {
  if ($("file").files.length) transcribe($("file").files[0]);
  $("file").value = "";
};
$("audio").onerror = () => {
  $("player").hidden = true;
  if ($("notice").hidden && !$("result").hidden) notify("this browser cannot play the file, so words cannot be heard");
};
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop" && $("start").offsetParent) transcribe(event.dataTransfer.files[0]);
  });
}
connect();
