// One file or dictation: its text so far, its sound, and their copy in the browser's storage.

import { readParts, writeParts } from "./storage.js";
import { wav } from "./wav.js";

const LARGEST_KEPT_FILE = 200 * 2 ** 20; // bytes; a larger one is chosen anew to be transcribed again
const PREVIEW_LENGTH = 100; // characters

export const changes = new EventTarget();

export const joined = (words) => words.map((word, index) => (index && word.spaced ? " " : "") + word.text).join("");

export class Recording {
  // The server's events, blobs of sound, and the file that was sent. They are saved in this order of worth.
  parts = { events: [], sound: [], file: [] };
  saved = { events: 0, sound: 0, file: 0 };
  saveErrors = {}; // by kind
  saving = Promise.resolve();
  isStored = true; // in part, at least
  isDeleted = false;

  segments = [];
  ending = null; // the `done` event
  draft = "";
  activity = null; // "waiting", "sending", "transcribing", "listening" or "finishing"
  stopper = new AbortController();

  // `summary` has id, name, created, options, duration, total, preview, finished, failure, and a dictation's rate.
  constructor(summary) {
    this.summary = summary;
  }

  static create(name, options, { file, rate }) {
    const created = performance.timeOrigin + performance.now();
    const id = crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
    const recording = new Recording({ id, name, created, options, rate, duration: 0, preview: "", finished: false });
    recording.loading = Promise.resolve();
    recording.isStored = false;
    recording.file = file;
    if (file?.size <= LARGEST_KEPT_FILE) recording.parts.file.push(file);
    return recording;
  }

  load() {
    return (this.loading ??= (async () => {
      for (const kind of Object.keys(this.parts)) {
        this.parts[kind] = await readParts(this.summary.id, kind);
        this.saved[kind] = this.parts[kind].length;
      }
      this.file = this.parts.file[0];
      for (const event of this.parts.events) this.#apply(event);
    })());
  }

  get isDictation() {
    return Boolean(this.summary.rate);
  }

  // Whether there is nothing to lose: no text, and no sound that exists only here.
  get isEmpty() {
    return !this.segments.length && !this.ending && !(this.isDictation && this.summary.duration >= 1);
  }

  get isUnsaved() {
    return this.saved.events < this.parts.events.length || this.saved.sound < this.parts.sound.length;
  }

  get sound() {
    return this.isDictation ? wav(this.parts.sound, this.summary.rate) : new Blob(this.parts.sound, { type: "audio/mpeg" });
  }

  get lostSpans() {
    const { damage = [], unrecognized = [] } = this.ending?.transcript ?? this.parts.events.at(-1) ?? {};
    return { damage, unrecognized };
  }

  // In the JSON format.
  get transcript() {
    if (this.ending) return this.ending.transcript;
    const { segments } = this, text = joined(segments.flatMap((segment) => segment.words));
    return { version: 1, text, language: segments[0]?.language ?? null, duration: this.summary.duration, segments, ...this.lostSpans };
  }

  addEvent(event) {
    this.parts.events.push(event);
    this.#apply(event);
    this.summary.preview = this.segments.slice(0, 10).map(({ text }) => text).join(" ").slice(0, PREVIEW_LENGTH);
    this.update();
  }

  // For a stream that broke off. A draft has no times and no confidence, so its words become ones to check.
  keepDraft() {
    const start = this.segments.at(-1)?.end ?? 0, end = Math.max(start, this.summary.duration);
    const words = [...this.draft.matchAll(/( ?)(\S+)/g)].map(([, space, text]) => (
      { text, start, end, confidence: 0, spaced: Boolean(space), timed: false, channel: null }));
    this.draft = "";
    if (words.length) this.addEvent({ type: "update", words });
  }

  addSound(blob) {
    this.parts.sound.push(blob);
    if (this.isDictation) this.summary.duration += blob.size / Int16Array.BYTES_PER_ELEMENT / this.summary.rate;
    this.update();
  }

  #apply(event) {
    if (event.type === "done") {
      this.ending = event;
      this.segments = event.transcript.segments;
      this.summary.finished = true;
      // A server that ends a stream early has not heard the last of its sound.
      this.summary.duration = Math.max(event.transcript.duration, this.isDictation ? this.summary.duration : 0);
    } else if (event.type === "progress") {
      this.segments.push(...event.segments);
      Object.assign(this.summary, { duration: event.done, total: event.total });
    } else {
      for (const word of event.words) this.#addWord(word);
    }
  }

  // A stream gives segments only at its end. Until then, a sentence's end or a pause starts another.
  #addWord(word) {
    const PAUSE = 0.8, LONGEST = 30; // seconds
    const last = this.segments.at(-1);
    const goesOn = last && (word.timed
      ? !/[.?!。？！]$/.test(last.text) && word.start - last.end < PAUSE && word.end - last.start <= LONGEST
      : word.start === last.start);
    const words = [...(goesOn ? this.segments.pop().words : []), word];
    this.segments.push({ text: joined(words), start: words[0].start, end: word.end, words, channel: null, language: null });
  }

  // Shows and saves what has changed.
  update(activity = this.activity) {
    this.activity = activity;
    this.announce();
    this.saving = this.saving.then(() => this.#save());
  }

  announce() {
    changes.dispatchEvent(new CustomEvent("change", { detail: this }));
  }

  async #save() {
    for (const [kind, parts] of Object.entries(this.parts)) {
      const added = parts.slice(this.saved[kind]), carriesSummary = kind === "events";
      if (this.isDeleted || this.saveErrors[kind] || !(added.length || carriesSummary)) continue;
      try {
        await writeParts(this.summary, kind, this.saved[kind], added);
        this.saved[kind] += added.length;
        this.isStored = true;
      } catch (error) {
        this.saveErrors[kind] = error; // which holds back later parts too, so that what is kept has no hole
        this.announce();
      }
    }
  }
}
