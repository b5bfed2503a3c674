// The line under the last message: what the turn is doing, or how it ended and what can be done.

import { fill, h, onChange } from "../ui/dom.js";
import { joined, usageText } from "../ui/format.js";
import { button, iconButton } from "../ui/widgets.js";
import { hasFailed } from "./thread.js";

/** @import { Complete } from "../gateway/payloads.js" */
/** @import { Thread } from "./thread.js" */

const ASK_THE_OWNER = "Tell whoever runs this agent.";
/** @type {Record<string, string>} By the error's category. */
const ADVICE = {
  auth: `The model's provider refused the agent's key. ${ASK_THE_OWNER}`,
  quota_exceeded: `The agent's account with its provider is used up. ${ASK_THE_OWNER}`,
  model_unavailable: `The provider does not have the agent's model. ${ASK_THE_OWNER}`,
  context_overflow: "The thread is too long for the model. Start a new one.",
  content_filter: "The provider's filter refused it. Edit your message.",
  invalid_request: "The model cannot take it. Edit your message, or remove its attachments.",
  limit: "It reached one of the agent's limits. Ask for less at once, or start a new thread.",
};
/** @type {Record<string, string>} By the turn's outcome, or else its finish reason. */
const NOTES = {
  cancelled: "Stopped",
  length: "The answer was cut at the model's length limit",
  content_filter: "The provider's filter cut the answer",
};

/** @param {() => void} regenerate */
export function turnStatus(regenerate) {
  const element = h("div", { class: "turn-status" });

  /** @type {(text: string, look: Look, answer: string, canRepeat: boolean) => void} */
  const draw = (text, look, answer, canRepeat) => {
    if (look === "failed") {
      const again = canRepeat && button("Try again", regenerate);
      return fill(element, h("p", { class: "error", role: "alert" }, h("span", {}, text), again));
    }
    const note = h("span", { class: look }, text);
    const copy = async () => {
      await navigator.clipboard.writeText(answer);
      fill(note, joined(text, "Copied"));
    };
    fill(
      element,
      // A page without TLS has no clipboard.
      answer && isSecureContext && iconButton("copy", "Copy the answer", copy),
      canRepeat && iconButton("repeat", "Regenerate the answer", regenerate),
      note,
    );
  };
  const show = onChange(draw);
  return {
    element,
    /** @param {Thread} thread */
    update(thread) {
      const { text, look } = describe(thread);
      const answer = thread.busy ? "" : (thread.lastAnswers.at(-1)?.text ?? "");
      show(text, look, answer, !thread.busy && thread.lastInput?.type === "user");
    },
  };
}

/** @typedef {"working" | "failed" | "plain"} Look */

/**
 * @param {Thread} thread
 * @returns {{text: string, look: Look}}
 */
function describe({ status, ending, retryingAfter, lastInput, lastAnswers }) {
  if (status === "paused") return { text: "Waiting for an answer above", look: "plain" };
  if (status === "running") {
    const retry = retryingAfter && `The request failed (${retryingAfter}). Trying again`;
    return { text: retry || "Working", look: "working" };
  }
  if (ending && hasFailed(ending)) {
    return { text: failure(ending), look: "failed" };
  }
  if (ending) {
    const note = NOTES[ending.outcome] ?? NOTES[ending.finishReason ?? ""];
    return { text: joined(note, usageText(ending.usage)), look: "plain" };
  }
  // The history does not say how a turn ended.
  if (lastInput && !lastAnswers.length) {
    return { text: "This message got no answer: its turn failed or was stopped.", look: "failed" };
  }
  return { text: "", look: "plain" };
}

/** @param {Complete} ending */
function failure({ outcome, error = "The turn failed.", errorCategory = "" }) {
  // A hook's rejection has the category of a provider's filter.
  const advice = outcome === "rejected" ? "Edit your message." : ADVICE[errorCategory];
  return `${error.replace(/[^.!?]$/, "$&.")} ${advice ?? "Try again in a moment."}`;
}
