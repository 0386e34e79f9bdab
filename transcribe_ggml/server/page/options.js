// The model, the language and the vocabulary that the next transcription gets.

import { $, capitalised, setText } from "./dom.js";
import { dismiss, notify } from "./messages.js";
import { readSetting, writeSetting } from "./storage.js";

const remembered = readSetting("localStorage", "options") ?? {};
let info = { models: [], language_names: {} };

export const languageName = (code) => capitalised(info.language_names[code] ?? code ?? "");

export const chosenOptions = () => ({
  model: $("model").value,
  language: $("language").value,
  vocabulary: $("vocabulary").value.trim(),
});

// Takes the server's /info. A restarted server may offer other models.
export function offer(newInfo) {
  if (JSON.stringify(newInfo) === JSON.stringify(info)) return;
  info = newInfo;
  const chosen = $("model").value;
  // At first it is the server's current model, since one that is merely remembered would be loaded unasked.
  $("model").replaceChildren(...info.models.map(({ name }) => new Option(name, name, false, name === chosen)));
  if (chosen && $("model").value !== chosen) notify("model", `the server no longer offers ${chosen}, so the model is now ${$("model").value}.`);
  offerLanguages();
  summarise();
}

function offerLanguages() {
  const { name, languages } = info.models[$("model").selectedIndex];
  const chosen = $("language").value || info.language || "auto";
  const codes = languages.length ? languages : Object.keys(info.language_names); // none are known until it is loaded
  const options = codes.map((code) => new Option(languageName(code), code, false, code === chosen));
  options.sort((a, b) => a.text.localeCompare(b.text));
  // Even for a model of one language, since naming it would keep the text of speech in any other.
  $("language").replaceChildren(new Option("Automatic", "auto"), ...options);
  if ($("language").value === chosen) return dismiss("language");
  const others = info.models.filter((model) => model.languages.includes(chosen)).map((model) => model.name);
  const advice = others.length ? ` For ${languageName(chosen)}, choose ${others.slice(0, 3).join(" or ")}.` : "";
  notify("language", `The model ${name} has no ${languageName(chosen)}, so the language is now Automatic.${advice}`);
}

function summarise() {
  const { model, language, vocabulary } = chosenOptions();
  setText($("options-summary"), model, language !== "auto" && languageName(language), vocabulary && "with names");
}

$("vocabulary").value = remembered.vocabulary ?? "";
$("vocabulary").oninput = () => writeSetting("localStorage", "options", { vocabulary: $("vocabulary").value });
$("model").oninput = offerLanguages;
$("options").addEventListener("input", summarise);
