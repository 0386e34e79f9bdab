// Messages and questions. They stay in view however far the page is scrolled.

import { $, capitalised, element } from "./dom.js";

const messages = new Map(); // by topic

// Replaces the topic's last message. `retry`, if given, gets a button.
export function notify(topic, text, retry) {
  if (messages.get(topic)?.firstChild.textContent === capitalised(text)) return;
  dismiss(topic);
  const message = element("div", { className: "message" }, element("p", {}, capitalised(text)));
  if (retry) message.append(element("button", { onclick: () => (dismiss(topic), retry()) }, "Try again"));
  message.append(element("button", { className: "close", ariaLabel: "Dismiss", onclick: () => dismiss(topic) }, "×"));
  messages.set(topic, message);
  $("messages").prepend(message);
}

export function dismiss(topic) {
  messages.get(topic)?.remove();
  messages.delete(topic);
}

export function dismissAll() {
  for (const topic of messages.keys()) dismiss(topic);
}

export function confirmDeletion(question) {
  $("question-text").textContent = question;
  $("question").returnValue = ""; // Escape leaves it as it was
  $("question").showModal();
  return new Promise((resolve) => ($("question").onclose = () => resolve($("question").returnValue === "delete")));
}
