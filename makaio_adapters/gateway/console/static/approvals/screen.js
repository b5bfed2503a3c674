// The screen `#/approvals/ID`: the inbox, and the chosen call.

import { fill, h, keyedList } from "../ui/dom.js";
import { explain } from "../ui/errors.js";
import { count, preview, visible } from "../ui/format.js";
import { markCurrent, panes, rowContent } from "../ui/panes.js";
import { link } from "../ui/routes.js";
import { badge, emptyState } from "../ui/widgets.js";
import { approvalDetail } from "./detail.js";
import { isTheirs, MAX_THREADS } from "./inbox.js";
import { expiry, kindLabel } from "./words.js";

/** @import { App, Screen } from "../shell.js" */
/** @import { Parked } from "./inbox.js" */

/**
 * @param {App} app
 * @param {AbortSignal} signal
 * @returns {Screen}
 */
export function approvalsScreen(app, signal) {
  const { inbox } = app;
  inbox.start();
  const own = group("Waiting for you");
  const others = group("Waiting for others");
  const end = h("p", { class: "list-end" });
  const list = h("div", { class: "list" }, own.element, others.element, end);
  const frame = panes("Inbox", signal, list);

  function showList() {
    if (inbox.refusal) return fill(end, explain(inbox.refusal));
    if (!inbox.calls) return fill(end, "Loading…");
    own.show(inbox.calls.filter(isTheirs));
    others.show(inbox.calls.filter((each) => !isTheirs(each)));
    const more = `These are the calls of ${count(MAX_THREADS, "thread")}. More appear as they are answered.`;
    fill(end, !inbox.calls.length && "Nothing is waiting.", inbox.hasMore && more);
  }

  inbox.addEventListener("change", showList, { signal });
  return {
    element: frame.element,
    show({ path: [id] }) {
      showList();
      if (id) return frame.open("detail", (opened) => approvalDetail(app, id, opened));
      const text = "A call that needs a person appears in this list as soon as an agent makes it.";
      frame.open("list", () => [emptyState("Choose a call to review", h("p", {}, text))]);
    },
  };
}

/** @param {string} title */
function group(title) {
  const rows = h("ul", { class: "rows three-lines" });
  const showRows = keyedList(rows, (/** @type {Parked} */ each) => each.approval.approvalId, row);
  const element = h("section", { hidden: true }, h("h2", {}, title), rows);
  return {
    element,
    /** @param {Parked[]} calls */
    show(calls) {
      element.hidden = !calls.length;
      showRows(calls);
    },
  };
}

/** @param {Parked} parked */
function row({ approval, agent }) {
  const href = link(["approvals", approval.approvalId]);
  const content = rowContent(
    visible(approval.toolName),
    badge(kindLabel(approval), "paused"),
    h("bdi", {}, visible(String(approval.principal))),
    h("span", {}, agent),
    expiry(approval),
  );
  const anchor = h("a", { class: "row", href }, ...content, h("span", {}, preview(approval.args)));
  return {
    element: h("li", {}, anchor),
    update: () => markCurrent(anchor, href === location.hash),
  };
}
