// How each entry of a thread looks: a user's message, an answer, and a background call's outcome.

import { fill, h, keyedList, onChange } from "../ui/dom.js";
import { visible } from "../ui/format.js";
import { badge, iconButton, longText } from "../ui/widgets.js";
import { attachmentView, mediaOf } from "./attachments.js";
import { callCard, STATE_LABELS } from "./call-card.js";
import { markdownView } from "./markdown.js";
import { textOf } from "./thread.js";

/** @import { App } from "../shell.js" */
/** @import { View } from "../ui/dom.js" */
/** @import { Call } from "./calls.js" */
/** @import { AnswerEntry, Entry, OutcomeEntry, UserEntry } from "./thread.js" */

/**
 * @param {App} app
 * @param {Entry} entry
 * @param {(entry: UserEntry) => void} [onEdit]
 * @returns {View<any>}
 */
export function entryView(app, entry, onEdit) {
  if (entry.type === "user") return userView(entry, onEdit);
  return entry.type === "answer" ? answerView(app) : outcomeView(entry);
}

/**
 * @param {UserEntry} entry
 * @param {(entry: UserEntry) => void} [onEdit]
 */
function userView(entry, onEdit) {
  const text = textOf(entry.blocks);
  const media = mediaOf(entry.blocks).map(attachmentView);
  const bubble = h("div", { class: "bubble" }, ...media, text && longText(text));
  const edit = onEdit && iconButton("edit", "Edit this message", () => onEdit(entry));
  return { element: h("article", { class: "user", "aria-label": "The user" }, edit, bubble) };
}

/** @param {App} app */
function answerView(app) {
  const reasoning = reasoningView();
  const markdown = markdownView();
  const calls = h("div", { class: "calls" });
  const showCalls = keyedList(
    calls,
    (/** @type {Call} */ call) => call.id,
    (call) => callCard(app, call),
  );
  const attributes = { class: "answer", "aria-label": "The agent" };
  return {
    element: h("article", attributes, reasoning.element, markdown.element, calls),
    /** @param {AnswerEntry} answer */
    update(answer) {
      reasoning.update(answer.reasoning, answer.streaming && !answer.text);
      markdown.update(answer.text, answer.streaming);
      showCalls(answer.calls);
    },
  };
}

/** One line until it is opened, so that it takes the same room however long it grows. */
function reasoningView() {
  const label = h("span");
  const latest = h("span", { class: "hint" });
  const body = h("pre");
  const element = h("details", { class: "reasoning" }, h("summary", {}, label, latest), body);
  const update = onChange((/** @type {string} */ text, /** @type {boolean} */ thinking) => {
    element.hidden = !text;
    fill(label, thinking ? "Thinking" : "Reasoning");
    fill(
      latest,
      thinking &&
        text
          .slice(-200)
          .split(/\n|(?<=[.?!]) /)
          .findLast(Boolean),
    );
    fill(body, text);
  });
  return { element, update };
}

/** @param {OutcomeEntry} entry */
function outcomeView({ call }) {
  const name = h("code", {}, visible(call.name));
  const text = h("span", {}, "The background call ", name, " has ended");
  return { element: h("p", { class: "ended" }, text, badge(STATE_LABELS[call.state], call.state)) };
}
