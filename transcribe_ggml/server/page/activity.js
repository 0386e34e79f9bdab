// The bar that shows what is under way, and stops it.

import { $, setText } from "./dom.js";
import { describeState, recordings } from "./library.js";
import { changes } from "./recording.js";

const among = (...activities) => recordings.find(({ activity }) => activities.includes(activity));

changes.addEventListener("change", () => {
  const dictation = among("listening", "finishing"), current = dictation ?? among("sending", "transcribing");
  const hadFocus = document.activeElement === $("stop");
  $("activity").hidden = !current;
  $("speak").disabled = Boolean(dictation);
  if (!current) return hadFocus && queueMicrotask(() => $($("player").hidden ? "speak" : "play").focus());

  const { name, duration, total } = current.summary, isListening = current.activity === "listening";
  setText($("activity-name"), name);
  setText($("activity-status"), describeState(current));
  $("level").hidden = !isListening;
  $("progress").hidden = isListening;
  if (current.activity === "transcribing" && total) $("progress").value = duration / total;
  else $("progress").removeAttribute("value");
  $("stop").onclick = () => current.stopper.abort();
});
