// The box in which a person writes a message, attaches files, and stops a turn.

import { newId } from "../gateway/threads.js";
import { fill, h } from "../ui/dom.js";
import { draftArea } from "../ui/drafts.js";
import { errorLine, InputError } from "../ui/errors.js";
import { bytes } from "../ui/format.js";
import { button, iconButton } from "../ui/widgets.js";
import { ACCEPTED, attachmentView, mediaOf, readAttachment } from "./attachments.js";
import { textOf } from "./thread.js";

/** @import { Block, Media } from "../gateway/payloads.js" */
/** @import { UserEntry } from "./thread.js" */

// What the gateway adds to a message, such as its ids.
const ENVELOPE_BYTES = 4_000;

/**
 * @typedef {object} Options
 * @property {string[]} draftKey
 * @property {number} maxBytes
 * @property {(blocks: Block[], id: string, replaces?: string) => Promise<void>} onSend
 * @property {() => Promise<void>} onStop
 */

/** @param {Options} options */
export function composer({ draftKey, maxBytes, onSend, onStop }) {
  const labels = { "aria-label": "Message", placeholder: "Write a message" };
  const draft = draftArea(draftKey, { ...labels, rows: 1, onkeydown, onpaste });
  const { area } = draft;
  const error = errorLine();
  const banner = h("p", { class: "banner" });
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
  /** @type {{id: string, text: string, media: Media[]} | undefined} An edit, and the draft before. */
  let editing;
  // A message that is sent again after a lost reply keeps its id, and so runs only once.
  let lastTry = { content: "", id: "" };

  /** @returns {Block[]} */
  function blocks() {
    return area.value.trim() ? [...media, { type: "text", content: area.value }] : media;
  }

  function room() {
    return maxBytes - ENVELOPE_BYTES - new Blob([JSON.stringify(blocks())]).size;
  }

  async function submit() {
    if (area.readOnly || !blocks().length) return;
    const content = JSON.stringify(blocks());
    if (content !== lastTry.content) lastTry = { content, id: newId() };
    area.readOnly = true;
    await error.attempt(async () => {
      // Checked here too, since an edit must not rewind the thread for a message that cannot fit.
      if (room() < 0) throw new InputError(`A message has at most ${bytes(maxBytes)}. Shorten it.`);
      await onSend(blocks(), lastTry.id, editing?.id);
      lastTry = { content: "", id: "" };
      restoreDraft();
    });
    area.readOnly = false;
  }

  /** Empty the box, or after an edit bring back what it held. */
  function restoreDraft() {
    draft.set(editing?.text ?? "");
    showMedia(editing?.media ?? []);
    editing = undefined;
    fill(banner);
    area.focus();
  }

  /** @param {UserEntry} entry */
  function edit(entry) {
    editing = { text: area.value, media, ...editing, id: entry.id };
    draft.set(textOf(entry.blocks));
    showMedia(mediaOf(entry.blocks));
    const effect = "Sending replaces that message and all after it. What tools did is not undone.";
    fill(banner, h("span", {}, effect), button("Cancel the edit", restoreDraft, "quiet"));
    area.focus();
  }

  /** @param {Media[]} all */
  function showMedia(all) {
    media = all;
    const items = all.map((each) => {
      const remove = () => showMedia(media.filter((other) => other !== each));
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
    if (event.key === "Escape" && editing) restoreDraft();
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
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
  const box = h("div", { class: "box" }, banner, attached, line);
  return {
    element: h("div", { class: "composer" }, error.element, box),
    error,
    edit,
    /** @param {UserEntry} entry The message to replace with itself. */
    resend(entry) {
      if (area.readOnly) return;
      edit(entry);
      submit();
    },
    focus: () => area.focus(),
    /** @param {boolean} busy Whether there is a turn to stop. */
    update(busy) {
      stop.hidden = !busy;
    },
  };
}
