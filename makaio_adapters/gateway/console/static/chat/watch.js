import { follow } from "../gateway/follow.js";
import { Thread } from "./thread.js";

/** @import { ThreadEvent } from "../gateway/payloads.js" */
/** @import { ThreadRoutes } from "../gateway/threads.js" */

// Earlier ones are fetched when they are asked for.
const SNAPSHOT_MESSAGES = 200;
// After these, a list of threads or a timeline is out of date.
const MILESTONES =
  /^snapshot$|^agent\.(turn\.|paused|resumed|retry|usage|decision|tool\.(started|completed))/;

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
  /** @type {Thread | undefined} */
  let thread;
  follow(routes.url("events", { limit: SNAPSHOT_MESSAGES }), signal, {
    onRefused,
    onEvent(/** @type {ThreadEvent} */ event) {
      const { name, data } = event;
      if (name === "agent.rewound" || name === "agent.session.closed") thread = undefined;
      if (name === "snapshot") thread = new Thread(data, thread);
      else if (!thread || isIncomplete(event)) return true;
      else thread.apply(event);
      onChange(thread);
      if (MILESTONES.test(name)) onMilestone();
      // Only a snapshot says what is left of a message that was refused, stopped or merged.
      return name === "agent.complete" && data.outcome !== "completed";
    },
  });
}

/**
 * Whether a snapshot must be read in this event's place.
 * @param {ThreadEvent} event
 */
function isIncomplete({ name, data }) {
  // The event lacks the details of a background call's outcome.
  if (name === "agent.turn.started" && data.content.kind) return true;
  // An ending repeats the answer, which the bus may clip, but no snapshot has its outcome.
  return (
    name !== "snapshot" &&
    data.clipped &&
    name !== "agent.turn.completed" &&
    name !== "agent.complete"
  );
}
