// The box in which a person writes a message, attaches files, and stops a turn.

import { fill, h } from "../ui/dom.js";
import { draftArea } from "../ui/drafts.js";
import { errorLine, InputError } from "../ui/errors.js";
import { bytes } from "../ui/format.js";
import { button, iconButton } from "../ui/widgets.js";
import { ACCEPTED, attachmentView, mediaOf, readAttachment } from "./attachments.js";
import { textOf } from "./thread.js";

/** @import { Block } from "../gateway/payloads.js" */
/** @import { Media } from "./attachments.js" */

// What the gateway adds to a message, such as its ids.
const ENVELOPE_BYTES = 4_000;
const EDIT_WARNING =
  "This edit replaces the message and all after it. What tools did is not undone.";

/**
 * @typedef {object} Options
 * @property {string[]} draftKey
 * @property {number} maxBytes
 * @property {(blocks: Block[]) => Promise<void>} onSend
 * @property {() => Promise<void>} onStop
 * @property {{blocks: Block[], onClose: () => void}} [edit] For a box that edits a message.
 */

const hasTouchScreen = () => matchMedia("(pointer: coarse)").matches;

/** @param {Options} options */
export function composer({ draftKey, maxBytes, onSend, onStop, edit }) {
  const original = edit?.blocks ?? [];
  const labels = { "aria-label": "Message", placeholder: "Write a message" };
  const draft = draftArea(draftKey, { ...labels, rows: 1, onkeydown, onpaste }, textOf(original));
  const { area } = draft;
  const error = errorLine();
  const attached = h("ul", { class: "attached" });
  const picker = h("input", {
    type: "file",
    accept: ACCEPTED.join(),
    multiple: true,
    hidden: true,
  });
  const stop = button("Stop", () => error.attempt(onStop).then(() => area.focus()));
  const send = iconButton("send", "Send", submit);
  /** @type {Media[]} */
  let media = [];

  /** @returns {Block[]} */
  function blocks() {
    return area.value.trim() ? [...media, { type: "text", content: area.value }] : media;
  }

  function room() {
    return maxBytes - ENVELOPE_BYTES - new Blob([JSON.stringify(blocks())]).size;
  }

  async function submit() {
    if (area.readOnly || !blocks().length) return;
    area.readOnly = true;
    await error.attempt(async () => {
      // A server that refuses a large body may close the connection before its reply is read.
      if (room() < 0) throw new InputError(`A message has at most ${bytes(maxBytes)}. Shorten it.`);
      const sent = media;
      await onSend(blocks());
      showMedia(media.filter((each) => !sent.includes(each)));
      close();
    });
    area.readOnly = false;
  }

  function close() {
    draft.set("");
    area.focus();
    edit?.onClose();
  }

  /** @param {Media[]} all */
  function showMedia(all) {
    media = all;
    const items = all.map((each) => {
      const remove = () => {
        showMedia(media.filter((other) => other !== each));
        area.focus();
      };
      return h("li", {}, attachmentView(each), iconButton("close", "Remove attachment", remove));
    });
    fill(attached, ...items);
  }

  /** @param {File[]} files */
  function attach(files) {
    return error.attempt(async () => {
      for (const file of files) {
        const added = await readAttachment(file, room());
        showMedia([...media, added]);
      }
    });
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.isComposing) return;
    if (event.key === "Escape") edit?.onClose();
    // A phone's keyboard has no other key for a new line.
    if (event.key !== "Enter" || event.shiftKey || hasTouchScreen()) return;
    event.preventDefault();
    submit();
  }

  /** @param {ClipboardEvent} event */
  function onpaste({ clipboardData }) {
    // Text that is copied from a document comes with a picture of itself.
    if (clipboardData && !clipboardData.getData("text")) attach([...clipboardData.files]);
  }

  picker.addEventListener("change", async () => {
    await attach([...(picker.files ?? [])]);
    picker.value = "";
  });
  stop.hidden = true;
  send.classList.add("primary");
  const choose = iconButton("attach", "Attach an image or a PDF", () => picker.click());
  const line = h("div", { class: "line" }, choose, picker, area, stop, send);
  const cancel = button("Cancel the edit", close, "quiet");
  const banner = edit && h("p", { class: "banner" }, h("span", {}, EDIT_WARNING), cancel);
  const box = h("div", { class: "box" }, banner, attached, line);
  showMedia(mediaOf(original));
  return {
    element: h("div", { class: "composer" }, error.element, box),
    error,
    focus() {
      // A phone's keyboard would cover the messages.
      if (edit || !hasTouchScreen()) area.focus();
    },
    /** @param {boolean} busy Whether there is a turn to stop. */
    update(busy) {
      stop.hidden = !busy;
    },
  };
}
