// The answers that a person can give to each kind of parked call.

import { parse } from "../gateway/json.js";
import { InputError } from "../ui/errors.js";
import { exactJson } from "../ui/format.js";

/** @import { Resolution } from "../gateway/payloads.js" */
/** @import { Parked } from "./inbox.js" */

/**
 * @typedef {object} Choice
 * @property {string} label
 * @property {"primary" | "danger" | ""} look
 * @property {(text: string) => Resolution} decide
 * @property {string} done What to say once the answer is accepted.
 * @property {Input} [input] What to ask for first. Without it, one click answers.
 */

/**
 * @typedef {object} Input
 * @property {string} label
 * @property {string} submit The label of the button that sends it.
 * @property {string} [initial]
 * @property {boolean} [required]
 * @property {boolean} [isJson]
 */

/**
 * @param {Parked} parked
 * @returns {Choice[]}
 */
export function choicesFor({ approval, may }) {
  const { accepting, denial } = byKind(approval.kind, approval.args);
  const reason = { label: "Reason, which the agent is told (optional)", submit: denial.label };
  /** @type {Choice} */
  const deny = {
    ...denial,
    look: "danger",
    decide: (text) => ({ action: "deny", message: text.trim() || undefined }),
    input: may.explain ? reason : undefined,
  };
  return [...(may.allow ? accepting : []), ...(may.deny ? [deny] : [])];
}

/**
 * @param {string} kind
 * @param {object} args
 * @returns {{accepting: Choice[], denial: {label: string, done: string}}}
 */
function byKind(kind, args) {
  /** @type {(output: string) => Resolution} */
  const result = (output) => ({ action: "result", output });
  /** @type {() => Resolution} */
  const allow = () => ({ action: "allow" });
  if (kind === "external") {
    const input = { label: "Your answer", submit: "Send answer", required: true };
    return {
      accepting: [
        { label: "Answer", look: "primary", decide: result, done: "You answered.", input },
      ],
      denial: { label: "Decline", done: "You declined to answer." },
    };
  }
  if (kind === "outcome_unknown") {
    const input = { label: "Its result", submit: "Send result", required: true };
    return {
      accepting: [
        { label: "Run it again", look: "", decide: allow, done: "You had it run again." },
        { label: "It ran", look: "", decide: result, done: "You gave its result.", input },
      ],
      denial: { label: "Leave it", done: "You left it. The agent is told that it may have run." },
    };
  }
  const initial = exactJson(args);
  return {
    accepting: [
      { label: "Allow", look: "primary", decide: allow, done: "You allowed this call." },
      {
        label: "Edit",
        look: "",
        decide: (text) => ({ action: "allow", updatedInput: parseArguments(text) }),
        done: "You allowed this call, with the arguments that you entered.",
        input: { label: "Arguments, as JSON", submit: "Allow with these", initial, isJson: true },
      },
    ],
    denial: { label: "Deny", done: "You denied this call." },
  };
}

/** @param {string} text */
function parseArguments(text) {
  if (!text.trimStart().startsWith("{")) {
    throw new InputError("The arguments must be a JSON object, in { and }.");
  }
  try {
    return parse(text);
  } catch (error) {
    const { message } = /** @type {SyntaxError} */ (error);
    throw new InputError(`The arguments are not valid JSON. Correct them: ${message}`);
  }
}
