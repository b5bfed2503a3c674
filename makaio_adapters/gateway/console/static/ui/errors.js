// Tells a person what went wrong, and what to do about it.

import { RequestError } from "../gateway/api.js";
import { h } from "./dom.js";

/** @type {Record<string, string>} What to do, where the gateway's own words do not say it. */
const ADVICE = {
  unreachable: "Check your connection, and try again.",
  proxy: "Try again in a moment.",
  body_too_large: "Shorten the message, or attach a smaller file.",
  payload_too_large: "Shorten the message, or attach a smaller file.",
  turn_active: "Wait for it to end, or stop it.",
  invalid_arguments: "Correct them, and try again.",
};

/** Something wrong with what a person entered. Its message says what to do. */
export class InputError extends Error {}

/** @param {unknown} error Any other error than these two is a fault of ours, and is thrown on. */
export function explain(error) {
  if (error instanceof InputError) return error.message;
  if (!(error instanceof RequestError)) throw error;
  return `${error.message} ${ADVICE[error.code] ?? ""}`.trim();
}

addEventListener("reconnected", () => {
  for (const line of document.querySelectorAll(".error[data-outage]")) line.textContent = "";
});

/** A line that stays empty until something fails. An outage's error ends with the outage. */
export function errorLine() {
  const element = h("p", { class: "error", role: "alert" });
  return {
    element,
    /** @param {unknown} error */
    show(error) {
      element.textContent = explain(error);
      element.toggleAttribute("data-outage", error instanceof RequestError && !error.isFinal);
    },
    /**
     * Run an action, and show its failure in place of the one before.
     * @param {() => unknown} action
     */
    async attempt(action) {
      element.textContent = "";
      try {
        await action();
      } catch (error) {
        this.show(error);
      }
    },
  };
}
