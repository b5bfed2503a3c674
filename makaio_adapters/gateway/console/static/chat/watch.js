import { follow } from "../gateway/follow.js";
import { Thread } from "./thread.js";

/** @import { ThreadEvent } from "../gateway/payloads.js" */
/** @import { ThreadRoutes } from "../gateway/threads.js" */

// After these, a list of threads or a timeline is out of date.
const MILESTONES =
  /^snapshot$|^agent\.(turn\.|paused|resumed|usage|decision|tool\.(started|completed))/;

/**
 * @typedef {object} Watcher
 * @property {(thread: Thread) => void} onChange
 * @property {() => void} onMilestone
 * @property {(error: Error) => void} onRefused
 */

/**
 * Keep a thread up to date until `signal` aborts.
 * @param {ThreadRoutes} routes
 * @param {AbortSignal} signal
 * @param {Watcher} watcher
 */
export function watchThread(routes, signal, { onChange, onMilestone, onRefused }) {
  /** @type {Thread} */
  let thread;
  follow(routes.url("events"), signal, {
    onRefused,
    onEvent(/** @type {ThreadEvent} */ event) {
      // Only a new snapshot has what the bus shortened, and what a rewind has left.
      if (event.name === "agent.rewound" || (event.data.clipped && !isEnding(event))) return true;
      if (event.name === "snapshot") thread = new Thread(event.data, thread);
      else thread.apply(event);
      onChange(thread);
      if (MILESTONES.test(event.name)) onMilestone();
      return false;
    },
  });
}

/**
 * An ending repeats the answer, which may be cut, but no snapshot has its outcome.
 * @param {ThreadEvent} event
 */
function isEnding({ name }) {
  return name === "agent.turn.completed" || name === "agent.complete";
}
