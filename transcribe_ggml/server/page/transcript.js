// The words, and the player that is tied to them. What was said enters the page only as text.

const DOUBTFUL = 0.6; // confidence
const LEAD_IN = 0.08; // seconds, so that a word's first sound is not cut

export const $ = (id) => document.getElementById(id);
const audio = $("audio");
let words = [], current = null, highlighted = [], length = 0; // the words by their start, and the last that has begun

export function clock(seconds) {
  const time = new Date(1000 * Math.floor(seconds)).toISOString().slice(11, 19);
  return time.replace(/^00:0?|^0/, "");
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function mark({ start, end }, className) {
  const made = element("div", { className });
  made.style.left = `calc(100% * ${start} / var(--length))`;
  made.style.width = `calc(100% * ${end - start} / var(--length))`;
  $("marks").append(made);
}

function playFrom(seconds) {
  audio.currentTime = Math.max(0, seconds - LEAD_IN);
  audio.play().catch(() => {}); // the error event reports it
}

export function clear() {
  words = [];
  for (const id of ["transcript", "marks", "final", "draft"]) $(id).replaceChildren();
  $("player").hidden = $("doubts").hidden = true;
  audio.pause();
  setLength(0);
}

export function setAudio(blob) {
  URL.revokeObjectURL(audio.src);
  audio.src = URL.createObjectURL(blob);
  $("player").hidden = false;
}

export function setLength(seconds) {
  $("seek").max = length = seconds;
  $("marks").style.setProperty("--length", seconds || 1);
  follow();
}

export function add(segments) {
  for (const segment of segments) {
    const line = element("p", { dir: "auto" });
    for (const word of segment.words) {
      const span = element("span", { className: "word", onclick: () => getSelection().isCollapsed && playFrom(word.start) }, word.text);
      const doubtful = word.confidence < DOUBTFUL;
      if (doubtful) {
        span.classList.add("doubtful");
        span.title = `${Math.round(100 * word.confidence)}% sure`;
        mark(word, "doubt");
      }
      line.append(word.spaced && line.firstChild ? " " : "", span);
      words.push({ ...word, channel: segment.channel, span, doubtful });
    }
    const time = element("button", { onclick: () => playFrom(segment.start) }, clock(segment.start));
    if (segment.channel !== null) time.append(element("small", {}, `ch. ${segment.channel}`));
    $("transcript").append(element("div", { className: "segment" }, time, line));
    mark(segment, "");
  }
  words.sort((a, b) => a.start - b.start); // segments of different channels may overlap
  const doubts = words.filter((word) => word.doubtful).length;
  $("doubts").textContent = `${doubts} to check`;
  $("doubts").hidden = !doubts;
}

function isInView(span) {
  const { top, bottom } = span.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

// The last word that has begun, after any that another channel is still saying.
function spokenAt(now) {
  const latest = new Map();
  let last;
  for (const word of words) {
    if (word.start > now) break;
    latest.set(word.channel, (last = word));
  }
  return last ? [...[...latest.values()].filter((word) => word !== last && now < word.end), last] : [];
}

function follow() {
  const spoken = audio.paused && !audio.currentTime ? [] : spokenAt(audio.currentTime + LEAD_IN + 0.01);
  $("seek").value = audio.currentTime;
  $("time").textContent = `${clock(audio.currentTime)} / ${clock(length)}`;
  $("play").ariaLabel = audio.paused ? "Play" : "Pause";
  for (const word of highlighted) if (!spoken.includes(word)) word.span.classList.remove("current");
  for (const word of (highlighted = spoken)) word.span.classList.toggle("current", word.timed);
  if (spoken.at(-1) === current) return;
  const following = current && isInView(current.span); // whoever has scrolled away is reading something else
  current = spoken.at(-1);
  if (following) current?.span.scrollIntoView({ block: "nearest" });
}

function followWhilePlaying() {
  follow();
  if (!audio.paused) requestAnimationFrame(followWhilePlaying);
}

audio.onplay = followWhilePlaying;
audio.onpause = audio.onseeking = audio.onemptied = follow;
$("play").onclick = () => (audio.paused ? playFrom(audio.ended ? 0 : audio.currentTime) : audio.pause());
$("seek").oninput = () => {
  audio.currentTime = $("seek").value;
  follow();
  current?.span.scrollIntoView({ block: "nearest" });
};
$("doubts").onclick = () => {
  const doubts = words.filter((word) => word.doubtful);
  const next = doubts.find((word) => word.start > (current?.start ?? -1)) ?? doubts[0];
  next.span.scrollIntoView({ block: "center" });
  playFrom(next.start);
};
addEventListener("keydown", (event) => {
  if (event.key !== " " || event.target !== document.body || $("player").hidden) return;
  event.preventDefault();
  $("play").click();
});
