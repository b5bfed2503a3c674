// A thread as the page knows it: its history, and what has streamed since. It does no I/O.

import { layOut, textOf } from "./layout.js";

/** @import { History, ThreadEvent } from "../gateway/payloads.js" */
/** @import { AnswerEntry, Entry, UserEntry } from "./layout.js" */

/** @typedef {{epoch: number, seq: number}} Position A place in the thread's events. */

const ENDS_RETRY = /^(snapshot|agent\.(step\.started|turn\.completed))$/;

export class Thread {
  /** @type {string | undefined} The error's category, while a failed request is being repeated. */
  retryingAfter;
  /** @type {Map<string, string>} What each call has reported, which no history has. */
  #progress = new Map();

  /** @param {History} history */
  constructor(history) {
    this.history = history;
    this.layout = layOut(history, this.#progress);
  }

  /**
   * @param {Position} a
   * @param {Position} b
   */
  static isNewer(a, b) {
    return (a.epoch - b.epoch || a.seq - b.seq) > 0;
  }

  /** @param {History} history */
  replace(history) {
    this.history = history;
    this.layout = layOut(history, this.#progress);
  }

  /**
   * Add what streams. The history says everything else.
   * @param {ThreadEvent} event
   */
  apply({ name, data }) {
    if (name === "agent.retry") {
      this.retryingAfter = data.errorCategory;
    } else if (name === "agent.tool.output") {
      const progress = this.#progress.get(data.toolCallId) ?? "";
      this.#progress.set(data.toolCallId, progress + data.output.replace(/\n?$/, "\n"));
      this.replace(this.history);
    } else if (ENDS_RETRY.test(name)) {
      this.retryingAfter = undefined;
    }
    const { streaming } = this.layout;
    if (!streaming || !Thread.isNewer(data, this.history)) return;
    if (name === "agent.message_delta") streaming.text = this.history.partialText += data.text;
    if (name === "agent.reasoning_delta") {
      streaming.reasoning = this.history.partialReasoning = streaming.reasoning + data.content;
    }
  }

  /** @returns {Entry[]} */
  get entries() {
    const { entries, streaming } = this.layout;
    return streaming?.text || streaming?.reasoning ? [...entries, streaming] : entries;
  }

  get status() {
    return this.history.status;
  }

  get usage() {
    return this.history.usage;
  }

  /** The message whose turn is under way. */
  get messageId() {
    return this.history.messageId;
  }

  get busy() {
    return this.status === "running" || this.status === "paused";
  }

  /** Whether it is stored. It may be even if it has no messages. */
  get exists() {
    return this.history.epoch > 0;
  }

  get isEmpty() {
    const { entries, queued, otherCalls } = this.layout;
    return !(entries.length || queued.length || otherCalls.length);
  }

  /** The start of the first message that is loaded. */
  get firstWords() {
    const first = this.layout.entries.find((entry) => entry.type === "user");
    return textOf(first?.blocks ?? []).slice(0, 80);
  }

  /** What began the latest turn, and the entries after it. */
  get lastTurn() {
    const { entries } = this;
    const start = entries.findLastIndex(({ type }) => type === "user" || type === "outcome");
    const [input, rest] = [entries[start], entries.slice(start + 1)];
    return {
      /** @type {UserEntry | undefined} */
      message: input?.type === "user" ? input : undefined,
      /** @type {AnswerEntry[]} */
      answers: rest.filter((entry) => entry.type === "answer"),
      ending: rest.find((entry) => entry.type === "ending")?.ending,
    };
  }
}
