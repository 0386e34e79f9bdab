// Transcribes the microphone.

import { $ } from "./dom.js";
import * as library from "./library.js";
import { notify } from "./messages.js";
import { openMicrophone } from "./microphone.js";
import { chosenOptions } from "./options.js";
import { Recording } from "./recording.js";
import { CONNECTION_LOST, connect, openStream } from "./server.js";

const SAVING_SECONDS = 1; // of sound in each saved part, which is the most that a crash can cost

let isRunning = false;

export async function dictate() {
  if (isRunning) return;
  isRunning = true;
  try {
    if (await connect(dictate)) await record();
  } catch (error) {
    notify("microphone", `${error.message}.`);
  }
  isRunning = false;
}

async function record() {
  const unsent = [], unsaved = [];
  let failure;
  const send = (...messages) => {
    unsent.push(...messages);
    if (socket.readyState === WebSocket.OPEN) for (const message of unsent.splice(0)) socket.send(message);
  };
  const saveSound = () => recording.addSound(new Blob(unsaved.splice(0)));
  const onBlock = (block) => {
    send(block);
    if (unsaved.push(block) * block.length >= SAVING_SECONDS * microphone.rate) saveSound();
    $("level").value = Math.sqrt(Math.max(0, ...block) / 32768);
  };
  const onLost = () => {
    failure = "the microphone was disconnected";
    recording.stopper.abort();
  };

  const microphone = await openMicrophone(onBlock, onLost);
  const options = chosenOptions(), socket = openStream(options, microphone.rate);
  const recording = Recording.create("Dictation", options, { rate: microphone.rate });
  send(JSON.stringify({ vocabulary: options.vocabulary }));
  library.add(recording, "listening");
  await library.show(recording);
  $("stop").focus();

  // The first Stop waits for the last words. A second one, or Delete, does not.
  recording.stopper.signal.onabort = async () => {
    if (recording.isDeleted) return socket.close();
    (recording.stopper = new AbortController()).signal.onabort = () => (socket.close(), socket.onclose());
    recording.update("finishing");
    await microphone.close();
    send("end");
  };
  socket.onopen = () => send();
  socket.onmessage = ({ data }) => {
    const { draft = recording.draft, ...event } = JSON.parse(data);
    recording.draft = draft;
    if (event.type === "error") failure = event.error.message;
    if (event.type === "done" || event.words?.length) recording.addEvent(event);
    else recording.announce();
  };
  const wakeLock = navigator.wakeLock?.request("screen").catch(() => {}); // a phone that sleeps stops recording
  await new Promise((resolve) => (socket.onclose = resolve));
  wakeLock?.then((lock) => lock?.release());
  await microphone.close();
  saveSound();

  if (!recording.ending && !recording.stopper.signal.aborted) failure ??= CONNECTION_LOST;
  recording.keepDraft();
  recording.summary.failure = failure;
  recording.update(null);
  if (failure) notify(recording, `${failure}.${recording.isEmpty ? "" : " Your dictation is kept, with its sound."}`);
  if (recording.isEmpty) await library.remove(recording);
}
