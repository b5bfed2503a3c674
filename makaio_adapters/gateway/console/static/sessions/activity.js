// Loads what a session did: its latest turns and its audit.

import { RequestError } from "../gateway/api.js";

/** @import { Audit, SubAgent, Timeline, TimelineTurn } from "../gateway/payloads.js" */
/** @import { ThreadRoutes } from "../gateway/threads.js" */

const PAGE_TURNS = 20;

/**
 * @typedef {object} Activity
 * @property {boolean} exists Whether there is a conversation.
 * @property {TimelineTurn[]} turns The latest comes first.
 * @property {number} earlier How many turns come before these.
 * @property {Audit[]} decisions
 * @property {Audit[]} kept The decisions of conversations that had this id, and were deleted.
 * @property {SubAgent[]} missing
 */

/** @param {ThreadRoutes} routes */
export function activityLoader(routes) {
  /** @type {number | undefined} The number of turns before those that are loaded. */
  let first;

  /** @returns {Promise<Timeline[]>} */
  async function loadTurns() {
    first ??= Math.max(0, (await routes.get("timeline", { limit: 1 })).total - PAGE_TURNS);
    const pages = await routes.pages("timeline", first);
    if (!first || pages[0].total > first) return pages;
    first = undefined; // It was deleted, and a shorter conversation has its id.
    return loadTurns();
  }

  return {
    /** @returns {Promise<Activity>} */
    async load() {
      const [pages = [], audit] = await Promise.all([
        loadTurns().catch(unlessGone),
        routes.get("audit").catch(unlessGone),
      ]);
      const { decisions = [], kept = 0, missing = [] } = audit ?? {};
      return {
        exists: pages.length > 0,
        turns: pages.flatMap((page) => page.turns).reverse(),
        earlier: first ?? 0,
        decisions: decisions.slice(kept),
        kept: decisions.slice(0, kept),
        missing: [...missing, ...pages.flatMap((page) => page.missing ?? [])],
      };
    },
    /** Have the next load start a page earlier. */
    reachBack() {
      first = Math.max(0, (first ?? 0) - PAGE_TURNS);
    },
  };
}

/** @param {unknown} error */
function unlessGone(error) {
  if (error instanceof RequestError && error.code === "unknown_thread") return undefined;
  throw error;
}

/**
 * Whether a part of a turn is under way. A request and a sub-agent's work begin with no event.
 * @param {Activity} activity
 */
export function isWorking({ turns }) {
  return turns.some(({ outcome, spans }) => {
    const open = spans.filter((span) => !span.outcome);
    return open.length ? open.some(({ kind }) => kind !== "wait") : !outcome;
  });
}
