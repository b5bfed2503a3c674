// Draws one turn: its model requests, calls and waits as bars on one time axis.

import { fill, h, onChange } from "../ui/dom.js";
import {
  costText,
  count,
  dateTime,
  duration,
  exactJson,
  joined,
  usageText,
  visible,
} from "../ui/format.js";
import { badge } from "../ui/widgets.js";

/** @import { Audit, TimelineSpan, TimelineTurn } from "../gateway/payloads.js" */

/** @type {Record<string, string>} */
const KINDS = { request: "Model", retry: "Retry", call: "Tool", wait: "Wait" };
/** @type {Record<string, string>} */
const DECIDED = {
  allow: "Allowed",
  deny: "Denied",
  confirm: "Parked for approval",
  escalate: "Escalated",
  defer: "Deferred",
  result: "Answered",
};
/** @type {Record<string, string>} By the approval's kind. */
const WAITS = {
  confirm: "an approver",
  escalate: "an approver",
  defer: "a signal",
  external: "an answer",
  outcome_unknown: "its outcome to be found out",
  subagent: "its sub-agent",
};
// Any other outcome of a request is an error's category.
const FINISH_REASONS = ["stop", "tool_calls", "length", "cancelled"];
const TICKS = 4;

/** @param {(callId: string) => Audit[]} decisionsOf */
export function turnView(decisionsOf) {
  const element = h("li", { class: "turn" });
  /** @type {(turn: TimelineTurn, end: number) => void} */
  const draw = onChange((turn, end) => {
    const start = turn.startedAt;
    // Format 1 of the journal stored no times.
    const axis = start === undefined ? undefined : { start, length: Math.max(end - start, 1) };
    const rows = turn.spans.map((span) => {
      const id = span.toolCallId;
      const isFirst = id && turn.spans.find((each) => each.toolCallId === id) === span;
      return spanRow(span, axis, isFirst ? decisionsOf(id) : []);
    });
    fill(
      element,
      heading(turn),
      turn.error && h("p", { class: "error" }, joined(turn.errorCategory, turn.error)),
      axis && axisRow(axis),
      h("ol", {}, ...rows),
    );
  });
  return { element, update: (/** @type {TimelineTurn} */ turn) => draw(turn, endOf(turn)) };
}

/** @typedef {{start: number, length: number}} Axis */

/**
 * A background call can end long after its turn.
 * @param {TimelineTurn} turn
 */
function endOf(turn) {
  if (turn.startedAt === undefined) return 0;
  return Math.max(...[turn, ...turn.spans].map(({ endedAt }) => endedAt ?? Date.now()));
}

/** @param {TimelineTurn} turn */
function heading({ title, outcome = "in progress", startedAt, endedAt, usage }) {
  const began = startedAt !== undefined && dateTime(startedAt);
  const took = startedAt !== undefined && endedAt !== undefined && duration(endedAt - startedAt);
  return h(
    "header",
    {},
    h("h3", {}, title || "Untitled"),
    badge(outcome, outcome),
    h("span", { class: "muted" }, joined(began, took, usageText(usage))),
  );
}

/** @param {Axis} axis */
function axisRow({ length }) {
  const label = (/** @type {number} */ tick) => (tick ? duration((length * tick) / TICKS) : "0");
  const ticks = Array.from({ length: TICKS + 1 }, (_, tick) => h("span", {}, label(tick)));
  return h(
    "div",
    { class: "span axis", "aria-hidden": "true" },
    h("div", { class: "track" }, ...ticks),
  );
}

/**
 * @param {TimelineSpan} span
 * @param {Axis | undefined} axis
 * @param {Audit[]} decisions
 */
function spanRow(span, axis, decisions) {
  const { kind, name, startedAt, endedAt } = span;
  const track = h("div", { class: "track" });
  let took = "";
  if (axis && startedAt !== undefined) {
    const ms = Math.max((endedAt ?? axis.start + axis.length) - startedAt, 0);
    const bar = h("div", {
      class: "bar",
      "data-kind": kind,
      "data-failed": failed(span),
      "data-open": !endedAt,
    });
    bar.style.setProperty("--start", String((startedAt - axis.start) / axis.length));
    bar.style.setProperty("--length", String(ms / axis.length));
    track.append(bar);
    took = duration(ms);
  }
  // A yes is put to the approver once more, and its same answer is not shown twice.
  const notes = [describe(span), ...new Set(decisions.map(decisionText))];
  return h(
    "li",
    { class: "span" },
    h("div", { class: "name" }, h("small", {}, KINDS[kind] ?? kind), h("code", {}, visible(name))),
    track,
    h("div", { class: "took" }, took),
    h("div", { class: "notes" }, ...notes.map((note) => h("p", {}, note))),
  );
}

/** @param {TimelineSpan} span */
function describe({ kind, outcome, reason = "", usage }) {
  if (kind === "retry") return `After ${outcome}`;
  if (kind === "wait") {
    const what = WAITS[reason] ?? reason;
    return outcome
      ? joined(`Waited for ${what}`, outcome === "cancelled" && outcome)
      : `Waits for ${what}`;
  }
  const tokens =
    usage && `${count(usage.inputTokens, "token")} in, ${count(usage.outputTokens, "token")} out`;
  return joined(outcome ?? "running", tokens, costText(usage));
}

/** @param {TimelineSpan} span */
function failed({ kind, outcome }) {
  if (kind === "request") return outcome !== undefined && !FINISH_REASONS.includes(outcome);
  return kind === "call" && ["failed", "denied", "unknown"].includes(outcome ?? "");
}

/** @param {Audit} decision */
function decisionText({ action, by, to, basis, updatedInput }) {
  const parts = [
    DECIDED[action] ?? action,
    to && action === "escalate" && `to ${to}`,
    by && `by ${by}`,
    to && action !== "escalate" && `for ${to}`,
    basis && `(${basis})`,
    updatedInput && `with ${exactJson(updatedInput).slice(0, 500)}`,
  ];
  return visible(parts.filter(Boolean).join(" "));
}
