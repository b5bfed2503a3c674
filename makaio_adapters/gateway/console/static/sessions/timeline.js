// A session's turns, the latest first.

import { h, hasSelection, keyedList } from "../ui/dom.js";
import { every } from "../ui/tasks.js";
import { button } from "../ui/widgets.js";
import { callKey } from "./decisions.js";
import { turnView } from "./turn.js";

/** @import { Audit, TimelineTurn } from "../gateway/payloads.js" */
/** @import { Activity } from "./activity.js" */

const TICK_MS = 1_000;

/**
 * @param {AbortSignal} signal
 * @param {() => void} onEarlier
 */
export function timeline(signal, onEarlier) {
  const list = h("ol", { class: "turns" });
  const earlier = button("Show earlier turns", onEarlier);
  const showTurns = keyedList(
    list,
    (/** @type {TimelineTurn} */ turn) => turn.turnId,
    () => turnView(() => decisions),
  );
  /** @type {TimelineTurn[]} */
  let turns = [];
  /** @type {Map<string, Audit[]>} By call. */
  let decisions = new Map();

  // A bar that has not ended grows, but not while drawing it would drop a selection.
  every(TICK_MS, signal, () => hasSelection() || showTurns(turns));

  earlier.hidden = true;
  return {
    element: h(
      "div",
      { class: "scroller", tabindex: 0 },
      h("div", { class: "page wide" }, list, earlier),
    ),
    /** @param {Activity} activity */
    update(activity) {
      turns = activity.turns;
      decisions = Map.groupBy(activity.decisions, callKey);
      earlier.hidden = !activity.earlier;
      showTurns(turns);
    },
  };
}
