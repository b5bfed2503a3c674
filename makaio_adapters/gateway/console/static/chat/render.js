// Has the gateway render Markdown. The texts that are asked for together share a request.

import { request, RequestError, url } from "../gateway/api.js";
import { oneAtATime, sleep } from "../ui/tasks.js";

// Both are within the gateway's default limits.
const BATCH_TEXTS = 500;
const BATCH_CHARACTERS = 100_000;
const RETRY_MS = 1_000;

/** @type {{text: string, resolve: (html: string | undefined) => void}[]} */
const queue = [];

const flush = oneAtATime(async () => {
  while (queue.length) {
    const batch = nextBatch();
    const html = await renderAll(batch.map(({ text }) => text));
    batch.forEach(({ resolve }, index) => resolve(html[index]));
  }
});

/**
 * The text's HTML, or nothing if the gateway refuses it. It waits out a lost connection.
 * @param {string} text
 * @returns {Promise<string | undefined>}
 */
export function render(text) {
  return new Promise((resolve) => {
    queue.push({ text, resolve });
    flush();
  });
}

/** Wait for every text that has been asked for. */
export const allRendered = flush;

function nextBatch() {
  let size = 0;
  const fitting = queue.filter(({ text }) => (size += text.length) <= BATCH_CHARACTERS).length;
  return queue.splice(0, Math.min(Math.max(fitting, 1), BATCH_TEXTS));
}

/**
 * @param {string[]} texts
 * @returns {Promise<(string | undefined)[]>}
 */
async function renderAll(texts) {
  try {
    return (await request("POST", url(["markdown"]), { texts })).html;
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    if (!error.isFinal) return sleep(RETRY_MS).then(() => renderAll(texts));
    if (texts.length === 1 || error.status === 401) return texts.map(() => undefined);
    // This gateway's limit is lower than the default.
    const half = texts.length >> 1;
    return [...(await renderAll(texts.slice(0, half))), ...(await renderAll(texts.slice(half)))];
  }
}
