// Keeps a stream open across lost connections. Each connection starts with the whole state.

import { RequestError } from "./api.js";
import { events } from "./sse.js";

const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 5_000;
const HIDDEN_POLL_MS = 20_000;

/** @type {Map<object, RequestError>} Why each stream that is not connected failed. */
const failures = new Map();

/** Why a stream is reconnecting, if one is. The window's event `connection` tells of a change. */
export function connectionFailure() {
  return failures.values().next().value;
}

/**
 * @typedef {object} Follower
 * @property {(event: any) => Promise<boolean> | void} onEvent True asks for the whole state again.
 * @property {(error: RequestError) => void} onRefused The stream has ended for good.
 * @property {boolean} [pollWhileHidden]
 */

/**
 * Follow a stream until `signal` aborts. The window's event `reconnected` tells that one is back.
 *
 * A browser opens six connections to a host, for all of its tabs. So a hidden tab keeps none, or
 * the fourth tab would never load.
 * @param {URL} target
 * @param {AbortSignal} signal
 * @param {Follower} follower
 */
export async function follow(target, signal, follower) {
  let delay = FIRST_RETRY_MS;
  while (!signal.aborted) {
    const attempt = nextAttempt(signal);
    try {
      for await (const event of events(target, attempt.signal)) {
        if (failures.has(follower)) dispatchEvent(new Event("reconnected"));
        setFailure(follower, undefined);
        delay = FIRST_RETRY_MS;
        if ((await follower.onEvent(event)) || document.hidden) attempt.end();
        if (attempt.signal.aborted) break;
      }
    } catch (error) {
      if (!(error instanceof RequestError)) throw error;
      if (error.isFinal) {
        follower.onRefused(error);
        break;
      }
      if (!attempt.signal.aborted) setFailure(follower, error);
      delay = Math.min(2 * delay, LONGEST_RETRY_MS);
    }
    const endedByUs = attempt.signal.aborted;
    attempt.end();
    if (document.hidden) await pause(signal, follower.pollWhileHidden ? HIDDEN_POLL_MS : undefined);
    else if (!endedByUs) await pause(signal, delay);
  }
  setFailure(follower, undefined);
}

/**
 * @param {Follower} follower
 * @param {RequestError | undefined} error
 */
function setFailure(follower, error) {
  if (error) failures.set(follower, error);
  if (error || failures.delete(follower)) dispatchEvent(new Event("connection"));
}

/**
 * A signal that also aborts when the tab is hidden or shown.
 * @param {AbortSignal} outer
 */
function nextAttempt(outer) {
  const own = new AbortController();
  const signal = AbortSignal.any([outer, own.signal]);
  const end = () => own.abort();
  document.addEventListener("visibilitychange", end, { signal });
  return { signal, end };
}

/**
 * Wait this long, or until the tab is hidden or shown.
 * @param {AbortSignal} outer
 * @param {number | undefined} ms
 */
async function pause(outer, ms) {
  const { signal, end } = nextAttempt(outer);
  const timer = ms === undefined ? undefined : setTimeout(end, ms);
  if (!signal.aborted) await new Promise((resolve) => signal.addEventListener("abort", resolve));
  clearTimeout(timer);
}
