// What a person is writing or sending in one thread. It outlives the screen, so that a message
// which is refused while they are on another one still has its text and its reason.

import { RequestError } from "../gateway/api.js";
import { newId } from "../gateway/threads.js";
import { storedText } from "../ui/drafts.js";
import { InputError } from "../ui/errors.js";
import { Draft } from "./draft.js";
import { textOf } from "./layout.js";

/** @import { Block, Message } from "../gateway/payloads.js" */
/** @import { ThreadRoutes } from "../gateway/threads.js" */

const GONE = "That message is no longer in the thread, so nothing was sent.";

/** The event `edit` tells that an edit began or ended, and `sent` that a message was accepted. */
export class Outbox extends EventTarget {
  /** @type {{id: string, draft: Draft} | undefined} It is shown in place of the usual draft. */
  edit;
  #key;
  #routes;
  #maxBytes;
  #draft;
  // A second click, or a try after a lost reply, has the same id and so runs nothing twice.
  #last = { content: "", messageId: "" };
  /** @type {Map<string, string>} The texts that a hook may reject. No history would have them. */
  #sent;
  #storedSent;

  /**
   * @param {string[]} key
   * @param {ThreadRoutes} routes
   * @param {number} maxBytes
   */
  constructor(key, routes, maxBytes) {
    super();
    this.#key = key;
    this.#routes = routes;
    this.#maxBytes = maxBytes;
    this.#draft = new Draft(key, maxBytes);
    this.#storedSent = storedText([...key, "sent", "texts"]);
    this.#sent = new Map(JSON.parse(this.#storedSent.get() ?? "[]"));
  }

  /** The one that is shown. */
  get draft() {
    return this.edit?.draft ?? this.#draft;
  }

  /**
   * @param {string} id
   * @param {Block[]} blocks
   */
  startEdit(id, blocks) {
    this.#setEdit({ id, draft: new Draft([...this.#key, id], this.#maxBytes, blocks) });
  }

  endEdit() {
    this.#setEdit(undefined);
  }

  /** Send the draft that is shown. */
  async submit() {
    const { draft, edit } = this;
    if (edit && draft.isSending) return;
    const sent = await draft.send((blocks) => this.send(blocks, edit?.id));
    if (!sent || !edit) return;
    // What was typed meanwhile is the start of the next message.
    this.#draft.takeOver(draft);
    if (this.edit === edit) this.endEdit();
  }

  /**
   * @param {Block[]} blocks
   * @param {string} [replaces] The message that it replaces, with all after that.
   */
  async send(blocks, replaces) {
    const content = JSON.stringify([blocks, replaces]);
    if (content !== this.#last.content) this.#last = { content, messageId: newId() };
    const { messageId } = this.#last;
    this.#sent.set(messageId, textOf(blocks));
    this.#saveSent();
    try {
      await this.#routes.post("messages", { message: { blocks }, messageId, replaces });
    } catch (error) {
      const isGone = error instanceof RequestError && error.code === "unknown_message";
      throw isGone ? new InputError(GONE) : error;
    }
    // A person may say the same thing again.
    this.#last = { content: "", messageId: "" };
    this.dispatchEvent(new Event("sent"));
  }

  /**
   * The text of a message that this tab sent, and that the history does not have.
   * @param {string} id
   * @returns {Block[]}
   */
  sent(id) {
    const content = this.#sent.get(id);
    return content ? [{ type: "text", content }] : [];
  }

  /** @param {Message[]} stored The history has these, so they need no copy here. */
  forgetSent(stored) {
    if (stored.filter(({ id = "" }) => this.#sent.delete(id)).length) this.#saveSent();
  }

  /** For a thread that is deleted. */
  clear() {
    this.#draft.clear();
    this.#sent.clear();
    this.#saveSent();
    this.endEdit();
  }

  #saveSent() {
    this.#storedSent.set(this.#sent.size ? JSON.stringify([...this.#sent]) : "");
  }

  /** @param {Outbox["edit"]} edit */
  #setEdit(edit) {
    this.edit = edit;
    this.dispatchEvent(new Event("edit"));
  }
}
