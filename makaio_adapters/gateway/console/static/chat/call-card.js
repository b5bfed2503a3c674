// The card of one tool call: its arguments, progress and result, and the answers that it waits for.

import { argumentList } from "../approvals/arguments.js";
import { answerForm } from "../approvals/form.js";
import { parkedCalls } from "../approvals/inbox.js";
import { expiry, kindLabel, questionOf, whyItWaits } from "../approvals/words.js";
import { fill, h, onChange } from "../ui/dom.js";
import { preview, visible } from "../ui/format.js";
import { badge, longText } from "../ui/widgets.js";

/** @import { Parked } from "../approvals/inbox.js" */
/** @import { Approval } from "../gateway/payloads.js" */
/** @import { App } from "../shell.js" */
/** @import { View } from "../ui/dom.js" */
/** @import { Call } from "./calls.js" */

export const STATE_LABELS = {
  running: "Running",
  background: "In the background",
  succeeded: "Done",
  failed: "Failed",
  denied: "Denied",
};

/**
 * @param {App} app
 * @param {Call} call
 * @returns {View<Call>}
 */
export function callCard(app, call) {
  const hint = h("span", { class: "hint" });
  const state = h("span");
  const body = h("div", { class: "call-body" });
  const summary = h("summary", {}, h("code", {}, visible(call.name)), hint, state);
  const details = h("details", { ontoggle: () => update(call) }, summary, body);
  const waits = waitingCalls(app, summary);

  /** @type {(label: string, look: string, progress: string) => void} */
  const showSummary = onChange((label, look, progress) => {
    fill(state, badge(label, look));
    fill(hint, progress || preview(call.args));
  });
  // A closed card builds nothing, since a result can be large.
  /** @type {(progress: string, result: string | undefined) => void} */
  const showBody = onChange((progress, result) => {
    const parts = Object.entries({
      Arguments: argumentList(call.args),
      Progress: progress && longText(progress),
      Result: result !== undefined && longText(result),
    });
    fill(body, ...parts.flatMap(([title, part]) => (part ? [h("h3", {}, title), part] : [])));
  });

  /** @param {Call} latest */
  function update(latest) {
    call = latest;
    const { approval, progress } = call;
    const lastLine = call.state === "running" && progress.trimEnd().split("\n").at(-1);
    if (approval) showSummary(kindLabel(approval), "paused", "");
    else showSummary(STATE_LABELS[call.state], call.state, lastLine || "");
    if (details.open) showBody(progress, call.result);
    waits.update(approval);
  }

  return { element: h("div", { class: "call" }, details, waits.element), update };
}

/**
 * The parked calls under a card: the card's own, or those of its sub-agent.
 * @param {App} app
 * @param {HTMLElement} summary It takes the focus from a form that is removed.
 */
function waitingCalls({ me }, summary) {
  const element = h("div");
  /** @type {Map<string, {section: HTMLElement, form: ReturnType<typeof answerForm>}>} */
  const shown = new Map();

  const update = onChange((/** @type {Approval | undefined} */ approval) => {
    const calls = approval ? parkedCalls(approval) : [];
    const ids = calls.map((each) => each.approval.approvalId);
    for (const [id, { section, form }] of shown) {
      if (ids.includes(id)) continue;
      shown.delete(id);
      // The card itself shows the outcome, so the form stays only if it has more to show.
      form.close().then(() => {
        if (form.mustStay()) return;
        if (section.contains(document.activeElement)) summary.focus({ preventScroll: true });
        section.remove();
      });
    }
    for (const parked of calls.filter((each) => !shown.has(each.approval.approvalId))) {
      const form = answerForm(me.subject, parked);
      const about = describe(parked, approval?.kind === "subagent");
      const section = h("div", { class: "waits" }, ...about, form.element);
      shown.set(parked.approval.approvalId, { section, form });
      element.append(section);
    }
  });
  return { element, update };
}

/**
 * @param {Parked} parked
 * @param {boolean} ofSubAgent
 */
function describe({ approval }, ofSubAgent) {
  const isQuestion = approval.kind === "external" && questionOf(approval.args);
  return [
    h("p", { class: "why" }, h("span", {}, whyItWaits(approval)), h("small", {}, expiry(approval))),
    ofSubAgent && h("p", {}, "Its sub-agent calls ", h("code", {}, visible(approval.toolName))),
    !isQuestion && argumentList(approval.args),
  ];
}
