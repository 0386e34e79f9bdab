// The recording that is shown: its heading, what it lacks, and what can be done with it.

import { $, capitalised, clock, counted, element, isInView, setText } from "./dom.js";
import { render } from "./formats.js";
import { describeState, recordings, remove, shown, storageProblem } from "./library.js";
import { confirmDeletion, dismissAll, notify } from "./messages.js";
import { chosenOptions, languageName } from "./options.js";
import { audio, mark, playFrom, setAvailable, setRecording } from "./player.js";
import { changes } from "./recording.js";
import { showSegments } from "./transcript.js";
import { enqueue, isReadable } from "./uploads.js";

const MOST_PLACES = 10;

let drawn = null, drawnNotes = "", lostMarks = [];

function draw() {
  const isNew = drawn !== shown, followsDraft = shown?.activity === "listening" && (isNew || isInView($("draft")));
  if (isNew) {
    showSegments([]);
    scrollTo(0, 0);
  }
  drawn = shown;
  $("invitation").hidden = Boolean(shown);
  $("result").hidden = !shown;
  document.title = shown ? `${shown.summary.name} · Transcribe` : "Transcribe";
  setRecording(shown);
  // The microphone would record the playback.
  setAvailable(shown?.parts.sound.length > 0 && !recordings.some(({ activity }) => activity === "listening"));
  drawActions();
  drawNotes();
  if (!shown) return;
  setText($("name"), shown.summary.name);
  drawStatus();
  showSegments(shown.segments);
  setText($("draft"), shown.draft.trim() || (shown.activity === "listening" && !shown.segments.length && "Listening…"));
  if (followsDraft) $("draft").scrollIntoView({ block: "nearest" });
}

function drawStatus() {
  const { activity, segments, ending, summary: { options } } = shown;
  const count = segments.reduce((sum, segment) => sum + segment.words.length, 0);
  const nothing = ending && (ending.transcript.unrecognized.length ? "No words recognized" : "No speech found");
  const state = { listening: "Listening…", transcribing: "Transcribing…" }[activity] ?? describeState(shown);
  const language = languageName(ending?.transcript.language ?? (options.language === "auto" ? null : options.language));
  setText($("status"), state, !activity && (count ? counted(count, "word") : nothing), language, options.model, options.vocabulary && "with names");
  $("status").title = options.vocabulary.slice(0, 500);
}

function drawActions() {
  const isIdle = shown && !shown.activity;
  $("apply").hidden = !(isIdle && $("model").value) || JSON.stringify(chosenOptions()) === JSON.stringify(shown.summary.options);
  $("again").hidden = !isIdle;
  $("copy").hidden = !shown?.segments.length;
  $("save").hidden = !shown || shown.isEmpty;
  $("save-sound").hidden = !shown?.isDictation;
}

function places(spans) {
  const buttons = spans.slice(0, MOST_PLACES).map(([start, end]) => {
    const text = start === end ? `${clock(start)} for an unknown length` : [...new Set([clock(start), clock(end)])].join(" to ");
    return element("button", { className: "link", onclick: () => playFrom(start) }, text);
  });
  const listed = buttons.flatMap((button) => [", ", button]).slice(1);
  return spans.length > MOST_PLACES ? [...listed, ` and ${spans.length - MOST_PLACES} more`] : listed;
}

function drawNotes() {
  const { damage = [], unrecognized = [] } = shown?.lostSpans ?? {};
  const failure = shown?.summary.failure, storage = shown && !shown.isEmpty && storageProblem(shown);
  const content = JSON.stringify([damage, unrecognized, failure, storage]);
  if (content === drawnNotes) return;
  drawnNotes = content;
  const notes = [
    failure && [`${capitalised(failure)}.`],
    storage && [storage],
    damage.length && ["The file is damaged or cut off at ", ...places(damage), ", so words may be missing."],
    unrecognized.length && ["Speech was not recognized at ", ...places(unrecognized), ". Listen there, or try another model."],
  ];
  $("notes").replaceChildren(...notes.filter(Boolean).map((parts) => element("p", {}, ...parts)));
  for (const node of lostMarks) node.remove();
  lostMarks = [...damage, ...unrecognized].map(([start, end]) => mark(start, end, "lost"));
}

function save(content, suffix) {
  const { name, created } = shown.summary, date = new Date(created).toLocaleString("sv").replaceAll(":", ".");
  const stem = shown.isDictation ? `${name} ${date}` : name.replace(/(?<=.)\.\w+$/, "");
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  element("a", { href, download: `${stem}.${suffix}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  closeMenu();
}

function closeMenu() {
  if ($("save").contains(document.activeElement)) $("save").firstElementChild.focus();
  $("save").open = false;
}

async function copy() {
  const { text } = shown.transcript;
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // Over plain HTTP, as from a phone to a server at home, there is only the older way.
    const field = $("actions").appendChild(element("textarea", { value: text, readOnly: true }));
    field.select();
    const isCopied = document.execCommand("copy");
    field.remove();
    $("copy").focus();
    if (!isCopied) return notify("copy", "the browser does not let the page copy; save the text instead.");
  }
  $("copy").textContent = "Copied";
  setTimeout(() => ($("copy").textContent = "Copy"), 1500);
}

// The result so far stays in the list, beside the new one.
async function transcribeAgain() {
  const old = shown, { name } = old.summary;
  const start = (file) => {
    dismissAll();
    enqueue([file]);
    if (old.isEmpty) remove(old);
  };
  if (old.isDictation) return start(new File([old.sound], name));
  if (old.file && (await isReadable(old.file))) return start(old.file);
  notify("original", `This browser no longer has “${name}” itself. Choose the file again.`);
  $("original").value = "";
  $("original").onchange = () => $("original").files.length && start($("original").files[0]);
  $("original").click();
}

changes.addEventListener("change", draw);
$("options").addEventListener("input", drawActions);
audio.onerror = () => notify("audio", `The browser cannot play the sound: ${audio.error.message}`);
for (const button of document.querySelectorAll("[data-format]")) {
  button.onclick = () => save(render(shown, button.dataset.format), button.dataset.format);
}
$("save-sound").onclick = () => save(shown.sound, "wav");
$("save").addEventListener("keydown", ({ key }) => key === "Escape" && closeMenu());
for (const type of ["pointerdown", "focusin"]) addEventListener(type, ({ target }) => $("save").contains(target) || ($("save").open = false));
$("copy").onclick = copy;
$("again").onclick = $("apply").onclick = transcribeAgain;
$("delete").onclick = async () => {
  const recording = shown, what = recording.isDictation ? "this dictation and its sound" : `the transcript of “${recording.summary.name}”`;
  if (await confirmDeletion(`Delete ${what}? This cannot be undone.`)) await remove(recording);
  if (!shown) $("choose").focus();
};
