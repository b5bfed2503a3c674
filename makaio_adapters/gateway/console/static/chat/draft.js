// A message that is being written: its text, its attachments, and why it could not be sent.

import { fill, h } from "../ui/dom.js";
import { draftArea } from "../ui/drafts.js";
import { errorLine, explain, InputError } from "../ui/errors.js";
import { bytes } from "../ui/format.js";
import { iconButton } from "../ui/widgets.js";
import { attachmentView, mediaOf, readAttachment } from "./attachments.js";
import { textOf } from "./layout.js";

/** @import { Block } from "../gateway/payloads.js" */
/** @import { Media } from "./attachments.js" */

/** @typedef {{text: string, media: Media[]}} Content */

// What the gateway adds to a message, such as its ids.
const ENVELOPE_BYTES = 4_000;

export class Draft {
  error = errorLine();
  attached = h("ul", { class: "attached" });
  /** @type {Media[]} */
  #media = [];
  /** @type {Content[]} What is being sent. It stays in the box until the gateway has it. */
  #sending = [];
  #text;
  #maxBytes;

  /**
   * @param {string[]} key
   * @param {number} maxBytes
   * @param {Block[]} [initial]
   */
  constructor(key, maxBytes, initial = []) {
    const attributes = { "aria-label": "Message", placeholder: "Write a message", rows: 1 };
    this.#text = draftArea(key, attributes, textOf(initial));
    this.area = this.#text.area;
    this.#maxBytes = maxBytes;
    this.#setMedia(mediaOf(initial));
  }

  /**
   * Attach each file that can be, and say why the others cannot.
   * @param {File[]} files
   */
  attach(files) {
    return this.error.attempt(async () => {
      const faults = [];
      for (const file of files) {
        try {
          const added = await readAttachment(file, this.#room(this.#unsent()));
          this.#setMedia([...this.#media, added]);
        } catch (error) {
          faults.push(explain(error));
        }
      }
      if (faults.length) throw new InputError(faults.join(" "));
    });
  }

  /**
   * Send what has been written since the last send, once that one is done.
   * @param {(blocks: Block[]) => Promise<void>} post
   * @returns {Promise<boolean>} Whether this call sent anything, and nothing failed.
   */
  async send(post) {
    const content = this.#unsent();
    if (!blocksOf(content).length || this.#sending.push(content) > 1) return false;
    await this.error.attempt(async () => {
      for (let next; (next = this.#sending[0]); this.#sending.shift()) {
        // A server that refuses a large body may close the connection before its reply is read.
        if (this.#room(next) < 0) {
          throw new InputError(`A message has at most ${bytes(this.#maxBytes)}. Shorten it.`);
        }
        await post(blocksOf(next));
        this.#set(without(this.#content(), next));
      }
    });
    return this.#sending.splice(0).length === 0;
  }

  /** Whether a send is on its way. */
  get isSending() {
    return this.#sending.length > 0;
  }

  /** @param {Draft} other It is left empty. */
  takeOver(other) {
    const text = [this.area.value, other.area.value].filter(Boolean).join("\n");
    this.#set({ text, media: [...this.#media, ...other.#media] });
    other.clear();
  }

  clear() {
    this.#set({ text: "", media: [] });
  }

  #content() {
    return { text: this.area.value, media: this.#media };
  }

  #unsent() {
    return this.#sending.reduce(without, this.#content());
  }

  /**
   * How many more bytes the message may have.
   * @param {Content} content
   */
  #room(content) {
    return this.#maxBytes - ENVELOPE_BYTES - new Blob([JSON.stringify(blocksOf(content))]).size;
  }

  /** @param {Content} content */
  #set({ text, media }) {
    this.#text.set(text);
    this.#setMedia(media);
  }

  /** @param {Media[]} media */
  #setMedia(media) {
    this.#media = media;
    const items = media.map((each) => {
      const remove = () => {
        this.#setMedia(media.filter((other) => other !== each));
        this.area.focus();
      };
      return h("li", {}, attachmentView(each), iconButton("close", "Remove attachment", remove));
    });
    fill(this.attached, ...items);
  }
}

/**
 * @param {Content} content
 * @returns {Block[]}
 */
function blocksOf({ text, media }) {
  return text.trim() ? [...media, { type: "text", content: text }] : media;
}

/**
 * What was added after `sent`. A text that no longer starts with it is kept whole.
 * @param {Content} content
 * @param {Content} sent
 * @returns {Content}
 */
function without({ text, media }, sent) {
  return {
    text: text.startsWith(sent.text) ? text.slice(sent.text.length) : text,
    media: media.filter((each) => !sent.media.includes(each)),
  };
}
