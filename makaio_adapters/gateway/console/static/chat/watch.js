// Keeps a thread up to date.
//
// A page that works out from events what happened gets it wrong: it calls a stopped refund
// "Failed", and a reload says something else. So an event only adds to the text that is streaming,
// or tells the page to read the end of the history again. The stream waits during a read, and its
// events up to the history's `seq` are then skipped, so one read serves a burst of them.

import { follow } from "../gateway/follow.js";
import { join, readPage, readRange, withEarlier } from "./pages.js";
import { Thread } from "./thread.js";

/** @import { History, ThreadEvent } from "../gateway/payloads.js" */
/** @import { ThreadRoutes } from "../gateway/threads.js" */

// Earlier ones are fetched when they are asked for.
const SNAPSHOT_MESSAGES = 200;
// A snapshot of large messages is shorter. More are then read, up to this many.
const FEWEST_MESSAGES = 20;
const CHANGES_NOTHING = /^agent\.(step\.|contextWindow\.|tool\.(args_delta|output|hosted))/;
const CHANGES_EARLIER_MESSAGES = /^agent\.(rewound|withheld|compacted)$/;

/**
 * @typedef {object} Watcher
 * @property {(thread: Thread) => void} onChange
 * @property {() => void} onMilestone After this, a list of threads or a timeline is out of date.
 * @property {(error: Error) => void} onRefused
 */

/**
 * Keep a thread up to date until `signal` aborts.
 * @param {ThreadRoutes} routes
 * @param {AbortSignal} signal
 * @param {Watcher} watcher
 */
export function watchThread(routes, signal, { onChange, onMilestone, onRefused }) {
  /** @type {Thread | undefined} */
  let thread;

  /**
   * @param {ThreadEvent} event
   * @returns {Promise<void>}
   */
  async function take(event) {
    const known = thread?.history;
    const history = await historyAfter(routes, event, known);
    // Earlier messages may have been loaded during the read.
    if (history && thread && thread.history !== known) return take(event);
    if (history && thread) thread.replace(history);
    else if (history) thread = new Thread(history);
    if (!thread || signal.aborted) return;
    thread.apply(event);
    onChange(thread);
    if (history) onMilestone();
  }

  follow(routes.url("events", { limit: SNAPSHOT_MESSAGES }), signal, {
    onRefused,
    async onEvent(/** @type {ThreadEvent} */ event) {
      if (event.name === "agent.session.closed") return true;
      await take(event);
      return false;
    },
  });
}

/**
 * The history, if this event may have changed it.
 * @param {ThreadRoutes} routes
 * @param {ThreadEvent} event
 * @param {History} [known]
 * @returns {Promise<History | undefined>}
 */
async function historyAfter(routes, { name, data }, known) {
  if (name === "snapshot") return filledUp(routes, data, known);
  if (!known || CHANGES_NOTHING.test(name)) return undefined;
  if (!CHANGES_EARLIER_MESSAGES.test(name)) {
    const isDelta = name === "agent.message_delta" || name === "agent.reasoning_delta";
    const isNextPiece = isDelta && data.entryId === known.partialId && !data.clipped;
    if (isNextPiece || !Thread.isNewer(data, known)) return undefined;
    const start = firstOpen(known);
    const end = await readRange(routes, known.offset + start);
    // If the two do not overlap, messages were taken out.
    if (end.messages[0]?.id === known.messages[start]?.id) return join(known, end);
  }
  return filledUp(routes, await readPage(routes, SNAPSHOT_MESSAGES), known);
}

/**
 * The latest page, with enough before it to read, and with what the page showed before.
 * @param {ThreadRoutes} routes
 * @param {History} latest
 * @param {History} [known]
 */
function filledUp(routes, latest, known) {
  const shown = known?.messages.length ? known.offset : Infinity;
  return withEarlier(routes, latest, Math.min(latest.total - FEWEST_MESSAGES, shown));
}

/**
 * The index of the first message that may yet change: one with an open call, or else the last.
 * @param {History} history
 */
function firstOpen({ messages }) {
  const index = messages.findIndex(({ calls }) =>
    calls?.some(({ status }) => ["waiting", "running", "unknown"].includes(status)),
  );
  return index < 0 ? Math.max(0, messages.length - 1) : index;
}
