// Plays the recording that is shown, and draws its timeline.

import { $, clock, element, setText } from "./dom.js";

const KEY_STEP = 5; // seconds, for an arrow key on the timeline

export const audio = $("audio");
let recording = null, loadedParts = 0, length = 0;
let reachedByTab = false; // whether the focus is on a control that the keyboard has reached and not yet used

export function setRecording(shown) {
  if (shown !== recording) {
    URL.revokeObjectURL(audio.src);
    audio.removeAttribute("src");
    audio.load();
    audio.currentTime = loadedParts = 0;
    recording = shown;
  }
  const { duration = 0, total = 0 } = recording?.summary ?? {};
  $("seek").max = length = Math.max(duration, recording?.activity ? total : 0);
  $("marks").style.setProperty("--length", length || 1);
  showTime();
}

export function setAvailable(available) {
  $("player").hidden = !available;
  if (!available) audio.pause();
}

// The sound grows while a file is transcribed. It is taken up anew only here, where that cannot be heard.
export function seek(seconds) {
  if (loadedParts < recording.parts.sound.length) {
    const wasPlaying = !audio.paused;
    loadedParts = recording.parts.sound.length;
    URL.revokeObjectURL(audio.src);
    audio.src = URL.createObjectURL(recording.sound);
    if (wasPlaying) play();
  }
  audio.currentTime = Math.max(0, seconds);
  audio.dispatchEvent(new Event("timeupdate")); // the page follows at once, not when the sound has loaded
}

export function playFrom(seconds) {
  if ($("player").hidden) return;
  seek(seconds);
  play();
}

export function mark(start, end, className) {
  const made = element("div", { className });
  made.style.left = `calc(100% * ${start} / var(--length))`;
  made.style.width = `calc(100% * ${end - start} / var(--length))`;
  return $("marks").appendChild(made);
}

const play = () => audio.play().catch(() => {}); // the error event reports a failure

function showTime() {
  $("seek").value = audio.currentTime;
  $("seek").ariaValueText = clock(audio.currentTime);
  setText($("time"), `${clock(Math.min(audio.currentTime, length))} / ${clock(length)}`);
  $("play").ariaLabel = audio.paused ? "Play" : "Pause";
}

for (const type of ["timeupdate", "play", "pause", "emptied"]) audio.addEventListener(type, showTime);
audio.onended = () => loadedParts < recording.parts.sound.length && playFrom(audio.currentTime);
$("play").onclick = () => (audio.paused ? playFrom(audio.ended ? 0 : audio.currentTime) : audio.pause());
$("seek").oninput = () => seek($("seek").valueAsNumber);
$("seek").onkeydown = (event) => {
  const direction = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 }[event.key];
  if (!direction || event.altKey) return;
  event.preventDefault();
  $("seek").value = audio.currentTime + direction * KEY_STEP;
  $("seek").dispatchEvent(new Event("input"));
};

// Space pauses wherever the focus is, unless it is being typed. In silence, it still presses a control reached by Tab.
addEventListener("pointerdown", () => (reachedByTab = false));
addEventListener("keydown", (event) => {
  const presses = reachedByTab && audio.paused && event.target.matches("button, summary, select");
  reachedByTab = event.key === "Tab";
  if (event.key !== " " || presses || $("player").hidden || event.target.closest("textarea, dialog")) return;
  event.preventDefault();
  if (event.repeat) return;
  addEventListener("keyup", (release) => release.preventDefault(), { once: true }); // which is what presses a button
  $("play").click();
});
