// Transcribes files, one after another.

import * as library from "./library.js";
import { notify } from "./messages.js";
import { chosenOptions } from "./options.js";
import { Recording } from "./recording.js";
import { connect, transcribeFile } from "./server.js";

let isRunning = false;
let toReplace; // what is shown gives way to the first new file that has sound, unless the user opens another meanwhile

const isBusy = (activities) => library.recordings.some(({ activity }) => activities.includes(activity));

export function enqueue(files) {
  const added = files.map((file) => Recording.create(file.name, chosenOptions(), { file }));
  if (!isBusy(["sending", "transcribing", "listening"])) toReplace = library.shown;
  for (const recording of added) library.add(recording, "waiting");
  if (!library.shown) library.show(added[0]);
  resume();
}

// While the server is away, files go on waiting.
export async function resume() {
  if (isRunning) return;
  isRunning = true;
  for (let info; (info = await connect(resume)); ) {
    const next = library.recordings.find(({ activity, isDeleted }) => activity === "waiting" && !isDeleted);
    if (next) await transcribe(next, info);
    if (!isBusy(["waiting"])) break;
  }
  isRunning = false;
}

async function transcribe(recording, info) {
  const { file, summary, stopper: { signal } } = recording;
  // The server takes a name that it does not know for its current model, and the result would name the wrong one.
  if (!info.models.some(({ name }) => name === summary.options.model)) {
    summary.options = { ...chosenOptions(), vocabulary: summary.options.vocabulary };
  }
  const sound = []; // gathered into fewer blobs, each of which is a file in the browser's storage
  const addSound = () => sound.length && recording.addSound(new Blob(sound.splice(0)));
  recording.update("sending");
  try {
    await check(file, info);
    for await (const event of transcribeFile(file, summary.options, signal)) {
      if (recording.activity === "sending") begin(recording);
      if (event.type === "playback") {
        sound.push(decoded(event.data));
        continue;
      }
      addSound();
      recording.addEvent(event);
    }
  } catch (error) {
    if (!signal.aborted) {
      summary.failure = error.message.replace(/^the upload/, "the file");
      notify(recording, `“${summary.name}”: ${summary.failure}.`);
    }
    // Other options could not help such a file, so it gets no place in the list.
    if (recording.isEmpty && ["invalid_audio", "file_too_large"].includes(error.code)) await library.remove(recording);
  }
  recording.update(null);
}

function begin(recording) {
  recording.update("transcribing");
  if (toReplace !== undefined && (library.shown === toReplace || library.shown?.isEmpty)) library.show(recording);
  toReplace = undefined;
}

function decoded(base64) {
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

// An upload would report each of these as a lost connection.
async function check(file, { max_upload }) {
  const refuse = (message, code) => Promise.reject(Object.assign(new Error(message), { code }));
  if (file.size > max_upload * 2 ** 20) return refuse(`this server takes files of up to ${max_upload} MB`, "file_too_large");
  if (!(await isReadable(file))) return refuse("it cannot be read; it is a folder, or has been moved or changed", "invalid_audio");
}

// A browser may hold only a file's path, even in its storage.
export function isReadable(file) {
  const reader = file.stream().getReader();
  return reader.read().then(() => reader.cancel()).then(() => true, () => false);
}
