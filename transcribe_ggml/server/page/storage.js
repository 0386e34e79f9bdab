// What the browser keeps: recordings in IndexedDB, and a few small settings.

// A recording is a summary, for the list, and numbered parts of each kind. Parts are only ever added, so the cost of
// saving does not grow with the recording. A change to this layout needs a new version and a migration.
const VERSION = 1;
let opened;

function open() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open("transcribe-ggml", VERSION);
    request.onupgradeneeded = () => {
      request.result.createObjectStore("summaries", { keyPath: "id" });
      request.result.createObjectStore("parts"); // by [id, kind, number]
    };
    request.onerror = () => reject(request.error);
    request.onsuccess = () => {
      request.result.onversionchange = () => request.result.close();
      resolve(request.result);
    };
  });
}

// Gives the result of the request that `work` returns, once the transaction has committed.
async function transact(mode, work) {
  const transaction = (await (opened ??= open())).transaction(["summaries", "parts"], mode);
  const request = work(transaction.objectStore("summaries"), transaction.objectStore("parts"));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error ?? new Error("the browser gave no reason"));
  });
}

const startingWith = (...prefix) => IDBKeyRange.bound(prefix, [...prefix, []]); // an array sorts after other keys

export const readSummaries = () => transact("readonly", (summaries) => summaries.getAll());
export const readParts = (id, kind) => transact("readonly", (_, parts) => parts.getAll(startingWith(id, kind)));

export function writeParts(summary, kind, first, added) {
  return transact("readwrite", (summaries, parts) => {
    added.forEach((part, index) => parts.put(part, [summary.id, kind, first + index]));
    return summaries.put(summary);
  });
}

export function erase(id) {
  return transact("readwrite", (summaries, parts) => (parts.delete(startingWith(id)), summaries.delete(id)));
}

// `area` is "localStorage" or "sessionStorage". Where storage is denied, even naming it throws.
export function readSetting(area, name) {
  try {
    return JSON.parse(window[area].getItem(`transcribe-ggml.${name}`));
  } catch {
    return null;
  }
}

export function writeSetting(area, name, value) {
  try {
    window[area].setItem(`transcribe-ggml.${name}`, JSON.stringify(value));
  } catch {
    // It then lasts until a reload. Saving a recording reports the cause.
  }
}
