// What is known of each of a thread's calls. It does no I/O and draws nothing.

/** @import { Approval, Message } from "../gateway/payloads.js" */

/**
 * @typedef {object} Call
 * @property {string} id
 * @property {string} name
 * @property {object} args
 * @property {"running" | "background" | "succeeded" | "failed" | "denied"} state
 * @property {string} progress
 * @property {string} [result]
 * @property {Approval} [approval] Set while it is parked.
 */

/** @extends {Map<string, Call>} */
export class Calls extends Map {
  /**
   * Change a call, which is added if it is new.
   * @param {string} id
   * @param {Partial<Call>} changes
   */
  update(id, changes) {
    const call = this.get(id) ?? { id, name: "", args: {}, state: "running", progress: "" };
    this.set(id, call);
    return Object.assign(call, changes);
  }

  /** @param {Approval[]} approvals */
  park(approvals) {
    for (const approval of approvals) this.update(approval.toolCallId, { approval });
  }

  /** @param {Message} message A stored one with the role `tool`. */
  readResults({ blocks, denied = [], background = [] }) {
    for (const block of blocks.filter((each) => each.type === "tool_output")) {
      const { toolCallId: id, output, isError } = block;
      const state = stateOf(!isError, denied.includes(id), background.includes(id));
      // An earlier page is read later, so a background call's outcome may be known already.
      if (this.get(id)?.result !== undefined) continue;
      this.update(id, { state, result: state === "background" ? undefined : output });
    }
  }
}

/**
 * @param {boolean} success
 * @returns {Call["state"]}
 */
export function stateOf(success, denied = false, background = false) {
  if (background) return "background";
  if (denied) return "denied";
  return success ? "succeeded" : "failed";
}
