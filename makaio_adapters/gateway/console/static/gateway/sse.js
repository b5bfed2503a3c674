// Reads server-sent events with `fetch`, since `EventSource` can send no token.

import { RequestError, send, unreachable } from "./api.js";
import { parse } from "./json.js";

// The gateway writes a comment every 15 s, so a longer silence means a dead connection.
const SILENCE_MS = 45_000;

/**
 * The events of one connection. Leaving the loop closes it.
 * @param {URL} target
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<{name: string, data: any}>}
 */
export async function* events(target, signal) {
  const connection = new AbortController();
  const watchSilence = () => setTimeout(() => connection.abort(), SILENCE_MS);
  let timer = watchSilence();
  try {
    const { body } = await send(target, { signal: AbortSignal.any([signal, connection.signal]) });
    const reader = /** @type {ReadableStream} */ (body)
      .pipeThrough(new TextDecoderStream())
      .getReader();
    let rest = "";
    for (;;) {
      const { value, done } = await reader.read().catch(() => Promise.reject(unreachable()));
      if (done) return;
      clearTimeout(timer);
      timer = watchSilence();
      rest += value;
      // A snapshot arrives in many pieces, and is searched for its end only once.
      if (!value.includes("\n")) continue;
      const frames = rest.split("\n\n");
      rest = frames.pop() ?? "";
      yield* frames.filter((frame) => !frame.startsWith(":")).map(readFrame);
    }
  } finally {
    clearTimeout(timer);
    connection.abort();
  }
}

/** @param {string} frame The two lines `event: NAME` and `data: JSON`. */
function readFrame(frame) {
  const [first, second] = frame.split("\n");
  const name = first.slice("event: ".length);
  const data = parse(second.slice("data: ".length));
  if (name === "error") throw new RequestError(503, data.error.code, data.error.message);
  return { name, data };
}
