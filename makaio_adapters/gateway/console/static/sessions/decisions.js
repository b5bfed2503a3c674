// Sorts an audit's decisions by call, and by the part of the call that they belong to. No I/O.

/** @import { Audit, TimelineSpan } from "../gateway/payloads.js" */

/** @param {Audit | TimelineSpan} part A sub-agent's call can have the id of its caller's. */
export function callKey({ subagent, toolCallId }) {
  return `${subagent?.sessionId ?? ""} ${toolCallId}`;
}

/**
 * Each decision goes to the first span of its call that had not ended before it.
 * @param {TimelineSpan[]} spans
 * @param {Map<string, Audit[]>} byCall
 * @returns {Map<TimelineSpan | undefined, Audit[]>}
 */
export function decisionsBySpan(spans, byCall) {
  const calls = Map.groupBy(spans, callKey);
  return Map.groupBy(
    [...calls.keys()].flatMap((key) => byCall.get(key) ?? []),
    (decision) => {
      const own = calls.get(callKey(decision)) ?? [];
      // The policy's yes decides nothing about a call that needs a person's.
      const needsPerson = own.some(({ reason }) => reason === "confirm" || reason === "escalate");
      if (needsPerson && decision.action === "allow" && !decision.approvalId) return undefined;
      return own.find(({ endedAt = Infinity }) => endedAt >= decision.at) ?? own.at(-1);
    },
  );
}
