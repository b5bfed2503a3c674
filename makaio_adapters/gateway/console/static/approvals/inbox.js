// The parked calls that the person may see, kept up to date for every screen.

import { url } from "../gateway/api.js";
import { follow } from "../gateway/follow.js";
import { threadOf } from "../gateway/threads.js";
import { permissions } from "./permissions.js";

/** @import { RequestError } from "../gateway/api.js" */
/** @import { ServedAgent, Approval, Me } from "../gateway/payloads.js" */

export const MAX_THREADS = 1000;
// The other screens need only the count, so what they show is loaded first.
const START_MS = 500;

/**
 * A call that someone can answer, with the thread that waits for it.
 * @typedef {object} Parked
 * @property {Approval} approval
 * @property {ServedAgent} agent
 * @property {string} thread
 * @property {ReturnType<typeof permissions>} may
 */

/**
 * The calls to answer for one of a thread's approvals: itself, or those of its sub-agent.
 * @param {Me} me
 * @param {ServedAgent[]} agents
 * @param {Approval} parent
 * @returns {Parked[]}
 */
export function parkedCalls(me, agents, parent) {
  const { agent: name, id: thread } = threadOf(parent.sessionId);
  const agent = agents.find((each) => each.name === name);
  if (!agent) return []; // It was added after the page loaded.
  /** @type {(approval: Approval) => Approval[]} */
  const leaves = (each) =>
    each.kind === "subagent" ? (each.waitingOn ?? []).flatMap(leaves) : [each];
  return leaves(parent).map((approval) => {
    return { approval, agent, thread, may: permissions(me, agent, approval) };
  });
}

/** Announces each update as the event `change`. */
export class Inbox extends EventTarget {
  /** @type {Parked[] | undefined} The soonest to expire comes first. Absent until it has loaded. */
  calls;
  /** Whether more than `MAX_THREADS` threads wait. */
  hasMore = false;
  /** @type {RequestError | undefined} */
  refusal;
  /** @type {(value?: unknown) => void} Load the calls now, unless that has begun. */
  start = () => {};

  /**
   * @param {Me} me
   * @param {ServedAgent[]} agents
   * @param {AbortSignal} signal
   */
  constructor(me, agents, signal) {
    super();
    new Promise((resolve) => (this.start = resolve)).then(() => this.#follow(me, agents, signal));
    setTimeout(this.start, START_MS);
  }

  /**
   * @param {Me} me
   * @param {ServedAgent[]} agents
   * @param {AbortSignal} signal
   */
  #follow(me, agents, signal) {
    follow(url(["approvals", "events"], { limit: MAX_THREADS }), signal, {
      pollWhileHidden: true,
      onEvent: (/** @type {{data: {approvals: Approval[], next?: string}}} */ { data }) => {
        this.calls = data.approvals
          .flatMap((each) => parkedCalls(me, agents, each))
          .sort((a, b) => a.approval.expiresAt - b.approval.expiresAt);
        this.hasMore = Boolean(data.next);
        this.dispatchEvent(new Event("change"));
      },
      onRefused: (error) => {
        this.refusal = error;
        this.dispatchEvent(new Event("change"));
      },
    });
  }

  /** How many calls wait for this person, such as "3" or "1000+". It is empty for none. */
  get count() {
    const count = this.calls?.filter(({ may }) => may.allow).length;
    return count ? `${count}${this.hasMore ? "+" : ""}` : "";
  }
}
