// A transcript's files. The server writes those of a finished one. An unfinished one may have lost its server, so its
// files are written here, with the same limits and escapes but with cues that are simply filled in turn.

import { joined } from "./recording.js";

const LINE_WIDTH = 42; // columns
const LONGEST_CUE = 7; // seconds
const WIDE = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\u3000-\u303f\u30fc\uff01-\uff60]/gu;

const width = (text) => text.length + (text.match(WIDE)?.length ?? 0);
const oneLine = (text) => text.trim().replace(/\s+/g, " ");

function* segmentCues({ words }) {
  let cue;
  for (const word of words) {
    const fits = cue && width(joined([...cue.lines.at(-1), word])) <= LINE_WIDTH;
    const isFull = cue && word.timed && ((!fits && cue.lines.length === 2) || word.end - cue.start > LONGEST_CUE);
    if (isFull) yield cue;
    if (!cue || isFull) cue = { start: word.start, lines: [[word]] };
    else if (fits) cue.lines.at(-1).push(word);
    else cue.lines.push([word]);
    cue.end = Math.max(word.end, cue.start + 0.001);
  }
  if (cue) yield cue;
}

function cues({ segments }, decimal, escape) {
  const stamp = (seconds) => {
    const milliseconds = Math.round(1000 * seconds), hours = String(Math.floor(milliseconds / 3.6e6)).padStart(2, "0");
    return hours + new Date(milliseconds).toISOString().slice(13, 23).replace(".", decimal);
  };
  const text = (lines) => lines.map((line) => escape(oneLine(joined(line)))).join("\n");
  return segments
    .flatMap((segment) => [...segmentCues(segment)])
    .sort((a, b) => a.start - b.start)
    .map(({ start, end, lines }) => `${stamp(start)} --> ${stamp(end)}\n${text(lines)}\n\n`);
}

const srtText = (text) => text.replace(/[<{\\]|--(?=>)/g, "$&\u2060"); // SRT has no escapes; a word joiner breaks up markup
const vttText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function tsvRow({ start, end, text }) {
  const cell = oneLine(text).replace(/^[=+\-@]/, "'$&"); // or a spreadsheet would run it as a formula
  return `${start.toFixed(3)}\t${end.toFixed(3)}\t${cell.includes('"') ? `"${cell.replaceAll('"', '""')}"` : cell}\n`;
}

export const FORMATS = {
  txt: ({ segments }) => segments.map(({ text }) => `${text}\n`).join(""),
  srt: (transcript) => cues(transcript, ",", srtText).map((cue, index) => `${index + 1}\n${cue}`).join(""),
  vtt: (transcript) => `WEBVTT\n\n${cues(transcript, ".", vttText).join("")}`,
  tsv: ({ segments }) => `start\tend\ttext\n${segments.map(tsvRow).join("")}`,
  json: (transcript) => `${JSON.stringify(transcript)}\n`,
};

export const render = (recording, format) => recording.ending?.files[format] ?? FORMATS[format](recording.transcript);
