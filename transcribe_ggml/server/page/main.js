// Starts the page, and takes the files and the speech that users give it.

import "./activity.js";
import "./result.js";
import { dictate } from "./dictation.js";
import { $ } from "./dom.js";
import { restore, shown } from "./library.js";
import { dismissAll } from "./messages.js";
import { changes } from "./recording.js";
import { enqueue, resume } from "./uploads.js";

const narrow = matchMedia("(max-width: 52rem)"); // as in style.css
let lastShown = null;

// On a phone the panels lie above the transcript, so they fold away when one is opened.
function foldPanels() {
  $("options").open = $("library").open = !(narrow.matches && shown);
}

function take(files) {
  dismissAll();
  enqueue([...files]);
}

changes.addEventListener("change", () => {
  const isBrowsing = document.activeElement.matches("#list :focus-visible"); // with the arrow keys
  if (narrow.matches && shown !== lastShown && !isBrowsing) foldPanels();
  lastShown = shown;
});
narrow.onchange = foldPanels;
new ResizeObserver(() => document.documentElement.style.setProperty("--dock", `${$("dock").offsetHeight}px`)).observe($("dock"));

$("speak").onclick = () => (dismissAll(), dictate());
$("choose").onclick = () => $("files").click();
$("files").onchange = () => {
  take($("files").files);
  $("files").value = "";
};
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") take(event.dataTransfer.files);
  });
}

await restore();
await resume();
changes.dispatchEvent(new CustomEvent("change")); // languages have their names now
