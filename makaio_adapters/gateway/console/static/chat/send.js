// Sends a thread's messages, so that a second click or a try after a lost reply runs none twice.

import { RequestError } from "../gateway/api.js";
import { newId } from "../gateway/threads.js";

/** @import { Block } from "../gateway/payloads.js" */
/** @import { ThreadRoutes } from "../gateway/threads.js" */

/**
 * A function that sends a message. An edit `replaces` another, and all after that.
 * @param {ThreadRoutes} routes
 * @returns {(blocks: Block[], replaces?: string) => Promise<void>}
 */
export function sender(routes) {
  let last = { content: "", messageId: "" };
  return async (blocks, replaces) => {
    const content = JSON.stringify([blocks, replaces]);
    if (content !== last.content) last = { content, messageId: newId() };
    const body = { message: { blocks }, messageId: last.messageId };
    try {
      await routes.post("messages", { ...body, replaces });
    } catch (error) {
      if (!(error instanceof RequestError && error.code === "unknown_message")) throw error;
      // The message to replace was refused, or has been taken out already.
      await routes.post("messages", body);
    }
    // A person may say the same thing again, but can replace a message only once.
    if (!replaces) last = { content: "", messageId: "" };
  };
}
