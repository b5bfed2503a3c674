// Reads a thread's history in pages, and joins them into one.

/** @import { History } from "../gateway/payloads.js" */
/** @import { ThreadRoutes } from "../gateway/threads.js" */

const MAX_PAGE = 1000;

/**
 * The messages from `offset`, or the latest. A thread that has just been deleted is empty.
 * @param {ThreadRoutes} routes
 * @param {number} limit
 * @param {number} [offset]
 * @returns {Promise<History>}
 */
export function readPage(routes, limit, offset) {
  return routes.get("", { offset, limit, missingOk: true });
}

/**
 * The history with its messages from `start` to `end`. A page of large messages is shorter than
 * was asked for, so this may take several requests.
 * @param {ThreadRoutes} routes
 * @param {number} start
 */
export async function readRange(routes, start, end = Infinity) {
  /** @type {(offset: number) => Promise<History>} */
  const page = (offset) => readPage(routes, Math.min(end - offset, MAX_PAGE), offset);
  let all = await page(start);
  while (endOf(all) < Math.min(end, all.total)) all = join(all, await page(endOf(all)));
  return all;
}

/**
 * The history with the messages before its own, from `start` on.
 * @param {ThreadRoutes} routes
 * @param {History} history
 * @param {number} start
 */
export async function withEarlier(routes, history, start) {
  const from = Math.max(0, start);
  if (from >= history.offset) return history;
  return join(await readRange(routes, from, history.offset), history);
}

/**
 * The later page, with the messages of the earlier one that come before its own.
 * @param {History} earlier
 * @param {History} later
 * @returns {History}
 */
export function join(earlier, later) {
  const messages = earlier.messages.slice(0, later.offset - earlier.offset);
  const refused = (earlier.refused ?? []).filter(({ position }) => position < later.offset);
  return {
    ...later,
    offset: earlier.offset,
    messages: [...messages, ...later.messages],
    refused: [...refused, ...(later.refused ?? [])],
  };
}

/** @param {History} history */
function endOf({ offset, messages }) {
  return offset + messages.length;
}
