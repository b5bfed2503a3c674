// When jobs run.

/**
 * A function that starts `job`. Calls during a run are served together by one more run, so the
 * latest state is always handled and replies never overtake each other.
 * @param {() => Promise<void>} job
 */
export function oneAtATime(job) {
  let latest = Promise.resolve();
  let queued = false;
  const run = () => {
    queued = false;
    return job();
  };
  return () => {
    if (!queued) latest = latest.then(run, run);
    queued = true;
    return latest;
  };
}

/** @param {number} ms */
export function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/**
 * Run a job at this interval while the tab is visible, until `signal` aborts.
 * @param {number} ms
 * @param {AbortSignal} signal
 * @param {() => void} job
 */
export function every(ms, signal, job) {
  const timer = setInterval(() => document.hidden || job(), ms);
  signal.addEventListener("abort", () => clearInterval(timer));
}
