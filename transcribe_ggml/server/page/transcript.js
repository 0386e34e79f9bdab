// The words: they follow the player, and play when they are clicked or reached with the keyboard.

import { $, clock, element, isInView, setText } from "./dom.js";
import { audio, mark, playFrom } from "./player.js";

const DOUBTFUL = 0.6; // confidence
const LEAD_IN = 0.08; // seconds, so that a word's first sound is not cut
const LONGEST_WORD = 30; // seconds: a word without times of its own has its segment's

const wordOf = new WeakMap(); // by its element
let rows = []; // a segment, its words, and the elements that show them
let words = [], byStart = [], doubts = []; // `words` is in reading order
let highlighted = [];
let tabStop = null; // the one word that Tab reaches
let checked = null; // the doubtful word that the button played last, until the user goes elsewhere

const isSame = (a, b) => a === b || (a.text === b?.text && a.start === b.start && a.channel === b.channel);

// Rows that have not changed stay, and with them the selection, the focus and the scroll position.
export function showSegments(segments) {
  const changed = rows.findIndex((row, index) => !isSame(row.segment, segments[index]));
  if (changed < 0 && rows.length === segments.length) return;
  for (const row of changed < 0 ? [] : rows.splice(changed)) for (const node of row.nodes) node.remove();
  for (const segment of segments.slice(rows.length)) rows.push(addRow(segment));

  words = rows.flatMap((row) => row.words);
  byStart = words.toSorted((a, b) => a.start - b.start); // segments of different channels may overlap
  doubts = byStart.filter((word) => word.doubtful);
  if (!tabStop?.span.isConnected) setTabStop(words[0]);
  setChecked(doubts.includes(checked) ? checked : null);
}

function addRow(segment) {
  const line = element("p", { dir: "auto" }), marks = [mark(segment.start, segment.end, "speech")];
  const rowWords = segment.words.map((fields) => {
    const span = element("span", { className: "word" }, fields.text);
    const word = { ...fields, channel: segment.channel, span, doubtful: fields.confidence < DOUBTFUL };
    if (word.doubtful) {
      span.classList.add("doubtful");
      span.title = `${Math.round(100 * word.confidence)}% sure`;
      marks.push(mark(word.start, word.end, "doubt"));
    }
    line.append(word.spaced && line.firstChild ? " " : "", span);
    wordOf.set(span, word);
    return word;
  });
  const time = element("time", {}, clock(segment.start));
  if (segment.channel !== null) time.append(element("small", {}, `ch. ${segment.channel}`));
  wordOf.set(time, rowWords[0]);
  const node = $("transcript").appendChild(element("div", { className: "segment" }, time, line));
  return { segment, words: rowWords, nodes: [node, ...marks] };
}

function setTabStop(word) {
  if (word) word.span.tabIndex = 0;
  if (tabStop && tabStop !== word) tabStop.span.tabIndex = -1;
  tabStop = word;
}

function setChecked(word) {
  checked?.span.classList.remove("checked");
  (checked = word)?.span.classList.add("checked");
  setText($("doubts"), word ? `${doubts.indexOf(word) + 1} of ${doubts.length} to check` : `${doubts.length} to check`);
  $("doubts").hidden = !doubts.length;
}

function playWord(word) {
  setTabStop(word);
  setChecked(word.doubtful ? word : null);
  playFrom(word.start - LEAD_IN);
}

// The last word that has begun, after any that another channel is still saying.
function spokenAt(now) {
  let low = 0, high = byStart.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (byStart[middle].start <= now) low = middle + 1;
    else high = middle;
  }
  const latest = new Map();
  for (let index = low - 1; index >= 0 && (!latest.size || byStart[index].start > now - LONGEST_WORD); index--) {
    if (!latest.has(byStart[index].channel)) latest.set(byStart[index].channel, byStart[index]);
  }
  return [...latest.values()].filter((word, index) => !index || now < word.end).reverse();
}

const spoken = () => (audio.paused && !audio.currentTime ? [] : spokenAt(audio.currentTime + LEAD_IN + 0.01));

function follow() {
  const before = highlighted, [last, current] = [before.at(-1), (highlighted = spoken()).at(-1)];
  for (const word of before) if (!highlighted.includes(word)) word.span.classList.remove("current");
  for (const word of highlighted) word.span.classList.toggle("current", word.timed);
  // Whoever has scrolled away is reading something else.
  if (current !== last && last && isInView(last.span)) current?.span.scrollIntoView({ block: "nearest" });
}

function followWhilePlaying() {
  follow();
  if (!audio.paused) requestAnimationFrame(followWhilePlaying);
}

audio.addEventListener("play", followWhilePlaying);
audio.addEventListener("timeupdate", follow);
$("seek").addEventListener("input", () => {
  setChecked(null);
  highlighted.at(-1)?.span.scrollIntoView({ block: "nearest" });
});

// It counts from the word that it played last, since playback runs on past the next ones.
$("doubts").onclick = () => {
  const next = (checked ? doubts[doubts.indexOf(checked) + 1] : doubts.find((word) => word.end > audio.currentTime)) ?? doubts[0];
  playWord(next);
  next.span.scrollIntoView({ block: "center" });
};

$("transcript").onclick = ({ target }) => {
  const word = wordOf.get(target.closest(".word, time"));
  if (!word || !getSelection().isCollapsed) return;
  playWord(word);
  word.span.focus({ preventScroll: true });
};

$("transcript").onkeydown = (event) => {
  const word = wordOf.get(event.target);
  if (!word || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (event.key === "Enter") return playWord(word);
  const index = words.indexOf(word), row = rows.findIndex((row) => row.words.includes(word));
  const forward = event.target.matches(":dir(rtl)") ? -1 : 1;
  const targets = {
    ArrowLeft: words[index - forward],
    ArrowRight: words[index + forward],
    ArrowUp: rows[row - 1]?.words[0],
    ArrowDown: rows[row + 1]?.words[0],
    Home: words[0],
    End: words.at(-1),
  };
  if (!targets[event.key]) return;
  event.preventDefault();
  setTabStop(targets[event.key]);
  tabStop.span.focus();
};
