// The list of recordings, and which of them is shown.

import { $, clock, counted, element, setText } from "./dom.js";
import { confirmDeletion, dismiss, notify } from "./messages.js";
import { Recording, changes } from "./recording.js";
import { erase, readSummaries } from "./storage.js";

export const recordings = []; // the oldest first
export let shown = null;
let wanted = null; // what will be shown once it has loaded

const rows = new Map();
const otherTabs = new BroadcastChannel("transcribe-ggml deletions");
const announce = () => changes.dispatchEvent(new CustomEvent("change"));

export function describeState({ activity, summary: { duration, total, finished } }) {
  const heard = total > duration ? `${clock(duration)} of ${clock(total)}` : clock(duration);
  const states = { waiting: "Waiting", sending: "Sending…", transcribing: heard, listening: heard, finishing: "Finishing…" };
  return states[activity] ?? (finished ? clock(duration) : duration ? `Stopped at ${heard}` : "Not transcribed");
}

export async function restore() {
  const summaries = await readSummaries().catch(() => []); // saving the first recording reports the cause
  for (const summary of summaries.sort((a, b) => a.created - b.created)) list(new Recording(summary));
  await show(recordings.find(({ summary }) => `#${summary.id}` === location.hash) ?? recordings.at(-1));
}

export function add(recording, activity) {
  navigator.storage?.persist().catch(() => {}); // or the browser may clear it when the disk runs low
  list(recording);
  recording.update(activity);
}

export async function show(recording = null) {
  wanted = recording;
  await recording?.load().catch((error) => notify("load", `The browser cannot read “${recording.summary.name}”: ${error.message}`));
  if (wanted !== recording) return;
  shown = recording;
  if (recording) rows.get(recording).querySelector("input").checked = true;
  history.replaceState(null, "", recording ? `#${recording.summary.id}` : location.pathname);
  announce();
}

export async function remove(recording) {
  recording.isDeleted = true;
  recording.stopper.abort();
  await recording.saving;
  try {
    await erase(recording.summary.id);
  } catch (error) {
    if (recording.isStored) {
      recording.isDeleted = false;
      return notify("delete", `The browser cannot delete “${recording.summary.name}”: ${error.message}`);
    }
  }
  otherTabs.postMessage(recording.summary.id);
  await unlist(recording);
  for (const other of recordings.filter((other) => other.isUnsaved)) { // there may be room now
    other.saveErrors = {};
    other.update();
  }
}

function list(recording) {
  const { name, created } = recording.summary;
  const date = new Date(created).toLocaleString([], { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
  const row = element(
    "label", { title: name },
    element("input", { type: "radio", name: "shown", onchange: () => show(recording) }),
    element("b", { dir: "auto" }, name), element("small", {}, date),
    element("span", { className: "preview", dir: "auto" }), element("small", { className: "state" }),
  );
  recordings.push(recording);
  rows.set(recording, row);
  $("list").prepend(row);
  updateRow(recording);
}

async function unlist(recording) {
  if (!rows.has(recording)) return;
  rows.get(recording).remove();
  rows.delete(recording);
  recordings.splice(recordings.indexOf(recording), 1);
  await (wanted === recording ? show(recordings.at(-1)) : announce());
}

function updateRow(recording) {
  const row = rows.get(recording);
  setText(row.querySelector(".preview"), recording.summary.preview);
  setText(row.querySelector(".state"), describeState(recording), storageProblem(recording) && "Not kept");
  row.classList.toggle("active", Boolean(recording.activity));
}

export function storageProblem({ saveErrors: { events, sound }, summary }) {
  const error = events ?? sound;
  if (!error) return "";
  const lost = `${events ? "" : "the sound of "}“${summary.name}” will not be whole after a reload`;
  return error.name === "QuotaExceededError"
    ? `This browser's storage is full, so ${lost}. Save it, or delete other transcripts.`
    : `This browser does not let the page keep anything (${error.name}), so ${lost}. Save it before you leave.`;
}

const reported = new WeakMap();
changes.addEventListener("change", ({ detail: recording }) => {
  if (rows.has(recording)) {
    updateRow(recording);
    const problem = recording.isEmpty ? "" : storageProblem(recording);
    if (problem && problem !== reported.get(recording)) notify("storage", problem);
    reported.set(recording, problem);
  }
  if (!recordings.some(storageProblem)) dismiss("storage");
  const waiting = recordings.filter(({ activity }) => activity === "waiting").length;
  setText($("library-summary"), recordings.length, waiting && `${waiting} waiting`);
  $("library").hidden = !recordings.length;
});

otherTabs.onmessage = ({ data: id }) => {
  const recording = recordings.find(({ summary }) => summary.id === id);
  if (!recording) return;
  recording.isDeleted = true;
  recording.stopper.abort();
  unlist(recording);
};

$("delete-all").onclick = async () => {
  const all = [...recordings];
  if (!(await confirmDeletion(`Delete ${counted(all.length, "transcript")} from this browser, with the sound? This cannot be undone.`))) return;
  await Promise.all(all.map(remove));
  $("choose").focus();
};

addEventListener("beforeunload", (event) => {
  if (recordings.some((recording) => recording.activity || recording.isUnsaved)) event.preventDefault();
});
