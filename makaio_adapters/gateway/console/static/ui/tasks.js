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
