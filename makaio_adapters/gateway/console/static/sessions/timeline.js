// Loads a session's latest turns and its decisions, and keeps them drawn.

import { h, keyedList } from "../ui/dom.js";
import { errorLine } from "../ui/errors.js";
import { every, oneAtATime, sleep } from "../ui/tasks.js";
import { button } from "../ui/widgets.js";
import { turnView } from "./turn.js";

/** @import { Audit, TimelineTurn } from "../gateway/payloads.js" */
/** @import { ThreadRoutes } from "../gateway/threads.js" */

const PAGE_TURNS = 20;
// Each read goes through the whole journal, so a busy session is not read at every event.
const LEAST_INTERVAL_MS = 300;
const TICK_MS = 1_000;

/**
 * @param {ThreadRoutes} routes
 * @param {AbortSignal} signal
 */
export function timeline(routes, signal) {
  const list = h("ol", { class: "turns" });
  const error = errorLine();
  const earlier = button("Show earlier turns", () => {
    first = Math.max(0, (first ?? 0) - PAGE_TURNS);
    refresh();
  });
  const showTurns = keyedList(
    list,
    (/** @type {TimelineTurn} */ turn) => turn.turnId,
    () => turnView((callId) => decisions.get(callId) ?? []),
  );
  /** @type {number | undefined} The number of turns before those that are shown. */
  let first;
  /** @type {TimelineTurn[]} The latest comes first. */
  let turns = [];
  /** @type {Map<string, Audit[]>} By call. */
  let decisions = new Map();

  async function load() {
    first ??= Math.max(0, (await routes.get("timeline", { limit: 1 })).total - PAGE_TURNS);
    const [pages, audit] = await Promise.all([
      routes.pages("timeline", first),
      routes.get("audit"),
    ]);
    turns = pages.flatMap((page) => page.turns).reverse();
    decisions = Map.groupBy(/** @type {Audit[]} */ (audit.decisions), (each) => each.toolCallId);
    earlier.hidden = !first;
    showTurns(turns);
  }

  const refresh = oneAtATime(async () => {
    if (signal.aborted) return;
    await error.attempt(load);
    await sleep(LEAST_INTERVAL_MS);
  });
  // A bar that has not ended grows, but not while drawing it would drop a selection.
  every(TICK_MS, signal, () => getSelection()?.type === "Range" || showTurns(turns));

  earlier.hidden = true;
  const page = h("div", { class: "page wide" }, error.element, list, earlier);
  return { element: h("div", { class: "scroller", tabindex: 0 }, page), refresh };
}
