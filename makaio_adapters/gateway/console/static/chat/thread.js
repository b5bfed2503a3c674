// A thread as the page knows it: a snapshot, and the events since. It does no I/O and draws nothing.

import { Calls, stateOf } from "./calls.js";

/** @import { Block, Complete, History, Message, ThreadEvent, TokenUsage, Usage } from "../gateway/payloads.js" */
/** @import { Call } from "./calls.js" */

/**
 * @typedef {{type: "user", id: string, blocks: Block[]}} UserEntry
 * @typedef {{type: "outcome", id: string, call: Call}} OutcomeEntry A background call has ended.
 * @typedef {object} AnswerEntry One response of the model.
 * @property {"answer"} type
 * @property {string} id
 * @property {string} text
 * @property {string} reasoning
 * @property {Call[]} calls
 * @property {boolean} streaming
 * @typedef {UserEntry | OutcomeEntry | AnswerEntry} Entry
 */

export class Thread {
  /** @type {Entry[]} */
  entries = [];
  /** How many messages come before those that are loaded. */
  offset = 0;
  /** @type {UserEntry[]} The messages that wait for their turn. */
  queued = [];
  /** @type {UserEntry[]} Refused messages, which no history has. They stay until the next is sent. */
  refused = [];
  /** @type {string | undefined} The error's category, while a failed request is being repeated. */
  retryingAfter;
  #calls = new Calls();
  /** @type {Complete | undefined} The latest that this page saw. */
  #ending;
  /** @type {Map<string, UserEntry>} The messages that may yet turn out to be refused. */
  #unsettled;

  /**
   * @param {History} history
   * @param {Thread} [before] What the page knew before this snapshot.
   */
  constructor(history, before) {
    this.status = history.status;
    /** The message whose turn is under way. */
    this.messageId = history.messageId;
    this.usage = history.usage;
    // A snapshot has only the latest messages, so the earlier ones that the page has are kept.
    const kept = before && before.#entriesBefore(history);
    this.offset = before && kept?.length ? before.offset : history.offset;
    for (const call of (kept ?? []).flatMap((each) => (each.type === "answer" ? each.calls : []))) {
      this.#calls.set(call.id, Object.assign(call, { approval: undefined }));
    }
    const waiting = history.waiting ?? [];
    const begun = waiting.filter(({ id }) => id === history.messageId);
    const results = history.partialResults ?? [];
    const latest = history.messages.concat(results, begun).flatMap((each) => this.#read(each));
    this.entries = [...(kept ?? []), ...latest];
    this.queued = waiting.filter((each) => !begun.includes(each)).map(userEntry);
    const { partialId, partialText: text, partialReasoning: reasoning = "" } = history;
    if (partialId && (text || reasoning)) {
      Object.assign(this.#answer(partialId), { text, reasoning });
    }
    this.#calls.park(history.approvals);
    if (before) this.#inherit(before, Boolean(kept));
    const { lastInput } = this;
    const running = this.busy && lastInput?.type === "user" ? [lastInput] : [];
    this.#unsettled = new Map([...running, ...this.queued].map((entry) => [entry.id, entry]));
  }

  /** What began the latest turn. */
  get lastInput() {
    return this.#justRefused ?? this.entries.findLast((entry) => entry.type !== "answer");
  }

  /** The entries that the latest turn added. */
  get lastAnswers() {
    if (this.#justRefused) return [];
    const start = this.entries.findLastIndex((entry) => entry.type !== "answer") + 1;
    return /** @type {AnswerEntry[]} */ (this.entries.slice(start));
  }

  /** How the latest turn ended, if this page saw it end. */
  get ending() {
    return this.#ending?.messageId === this.lastInput?.id ? this.#ending : undefined;
  }

  get #justRefused() {
    return this.busy ? undefined : this.refused.at(-1);
  }

  get busy() {
    return this.status === "running" || this.status === "paused";
  }

  /**
   * @param {Message[]} messages Those just before the ones that are loaded.
   * @param {number} offset
   */
  prepend(messages, offset) {
    this.entries = [...messages.flatMap((each) => this.#read(each)), ...this.entries];
    this.offset = offset;
  }

  /** @param {ThreadEvent} event */
  apply({ name, data }) {
    switch (name) {
      case "agent.user_message.sent": {
        const entry = userEntry({ ...data.content, id: data.messageId });
        this.queued.push(entry);
        this.#unsettled.set(entry.id, entry);
        this.refused = [];
        break;
      }
      case "agent.turn.started":
        this.#dequeue(data.messageId);
        this.entries.push(userEntry(data.content));
        this.status = "running";
        this.messageId = data.messageId;
        break;
      case "agent.message_delta":
        this.#answer(data.entryId).text += data.text;
        break;
      case "agent.reasoning_delta":
        this.#answer(data.entryId).reasoning += data.content;
        break;
      case "agent.message":
        Object.assign(this.#answer(data.entryId), { text: data.content, streaming: false });
        break;
      case "agent.reasoning":
        this.#answer(data.entryId).reasoning = data.content;
        break;
      case "agent.retry":
        if (data.discard) this.entries = this.entries.filter((entry) => !isStreaming(entry));
        this.retryingAfter = data.errorCategory;
        break;
      case "agent.usage":
        this.usage = sum(this.usage, data);
        break;
      case "agent.tool.use": {
        const answer = this.#answer(data.entryId);
        answer.calls.push(
          this.#calls.update(data.toolCallId, { name: data.toolName, args: data.args }),
        );
        answer.streaming = false;
        break;
      }
      case "agent.tool.started":
        this.#calls.update(data.toolCallId, { state: "running", approval: undefined });
        break;
      case "agent.tool.output":
        this.#calls.update(data.toolCallId, {}).progress += data.output.replace(/\n?$/, "\n");
        break;
      case "agent.tool.completed": {
        const state = stateOf(data.success, data.denied, data.background);
        const call = this.#calls.update(data.toolCallId, { name: data.toolName, state });
        if (!data.background) Object.assign(call, { result: data.result, approval: undefined });
        break;
      }
      case "agent.paused":
        if (data.turnId) this.status = "paused";
        this.#calls.park(data.approvals);
        break;
      case "agent.resumed":
        this.status = "running";
        break;
      case "agent.complete":
        this.#end(data);
    }
  }

  /** @param {Complete} ending */
  #end(ending) {
    this.#dequeue(ending.messageId);
    if (!hasFailed(ending)) this.#unsettled.delete(ending.messageId ?? "");
    if (ending.messageId === this.messageId) {
      for (const answer of this.lastAnswers) answer.streaming = false;
      this.status = "idle";
      this.messageId = this.retryingAfter = undefined;
    }
    if (!this.busy) this.#ending = ending;
  }

  /**
   * The entries that come before a later snapshot's, or nothing if some between them are unknown.
   * @param {History} history
   */
  #entriesBefore({ messages, offset }) {
    if (offset <= this.offset) return [];
    const first = messages.find(({ role }) => role !== "tool");
    const index = this.entries.findIndex(({ type, id }) => id === first?.id && type !== "outcome");
    return index < 0 ? undefined : this.entries.slice(0, index);
  }

  /**
   * Keep what no snapshot has.
   * @param {Thread} before
   * @param {boolean} isGapless Whether a message that is not in the entries is not in the history.
   */
  #inherit(before, isGapless) {
    this.#ending = before.#ending;
    for (const [id, call] of this.#calls) call.progress = before.#calls.get(id)?.progress ?? "";
    if (!isGapless) return;
    const known = new Set([...this.entries, ...this.queued].map(({ id }) => id));
    const sent = [...before.refused, ...before.#unsettled.values()];
    this.refused = sent.filter(({ id }) => !known.has(id));
  }

  /**
   * A stored message's entry, if it has one. Results go to their calls.
   * @param {Message} message
   * @returns {Entry[]}
   */
  #read(message) {
    const { role, kind, blocks, call, id = "", denied = [] } = message;
    if (role === "assistant") {
      const calls = blocks
        .filter((block) => block.type === "tool_call")
        .map(({ toolCallId, name, args }) => this.#calls.update(toolCallId, { name, args }));
      const [text, reasoning] = [textOf(blocks), textOf(blocks, "reasoning")];
      return [{ type: "answer", id, text, reasoning, calls, streaming: false }];
    }
    if (role === "tool") this.#calls.readResults(message);
    if (call) {
      const { toolName: name, args, result, success } = call;
      const state = stateOf(success, denied.includes(id));
      return [{ type: "outcome", id, call: this.#calls.update(id, { name, args, result, state }) }];
    }
    return role === "user" && !kind ? [userEntry(message)] : [];
  }

  /**
   * The response with this id. A new one is streaming.
   */
  #answer(id = "") {
    this.retryingAfter = undefined;
    const last = this.entries.at(-1);
    if (last?.type === "answer" && last.id === id) return last;
    /** @type {AnswerEntry} */
    const answer = { type: "answer", id, text: "", reasoning: "", calls: [], streaming: true };
    this.entries.push(answer);
    return answer;
  }

  /** @param {string | undefined} id */
  #dequeue(id) {
    this.queued = this.queued.filter((entry) => entry.id !== id);
  }
}

/** @param {Complete} ending */
export function hasFailed({ outcome }) {
  return outcome === "error" || outcome === "rejected";
}

/**
 * @param {Block[]} blocks
 * @param {"text" | "reasoning"} [type]
 */
export function textOf(blocks, type = "text") {
  return blocks.map((block) => (block.type === type ? block.content : "")).join("");
}

/**
 * @param {Message} message
 * @returns {UserEntry}
 */
function userEntry({ id = "", blocks }) {
  return { type: "user", id, blocks };
}

/** @param {Entry} entry */
function isStreaming(entry) {
  return entry.type === "answer" && entry.streaming;
}

/**
 * A sum has no cost if any of its tokens have none.
 * @param {TokenUsage} a
 * @param {Usage} b
 * @returns {TokenUsage}
 */
function sum(a, b) {
  const priced = [a, b].every(({ totalTokens, cost }) => !totalTokens || typeof cost === "number");
  return {
    ...a,
    inputTokens: a.inputTokens + b.inputTokens,
    outputTokens: a.outputTokens + b.outputTokens,
    totalTokens: a.totalTokens + b.totalTokens,
    cost: priced ? (a.cost ?? 0) + (b.cost ?? 0) : null,
  };
}
