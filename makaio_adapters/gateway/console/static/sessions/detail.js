// One session, live: its timeline or its messages, and the operator's actions.

import { transcript } from "../chat/transcript.js";
import { watchThread } from "../chat/watch.js";
import { fill, h, onChange, oncePerFrame } from "../ui/dom.js";
import { errorLine } from "../ui/errors.js";
import { joined, usageText, visible } from "../ui/format.js";
import { paneHeader } from "../ui/panes.js";
import { badge, button, confirmed, download } from "../ui/widgets.js";
import { timeline } from "./timeline.js";

/** @import { Thread } from "../chat/thread.js" */
/** @import { ThreadRoutes } from "../gateway/threads.js" */
/** @import { App } from "../shell.js" */

/**
 * @param {App} app
 * @param {ThreadRoutes} routes
 * @param {{signal: AbortSignal, onMilestone: () => void, onDeleted: () => void}} options
 */
export function sessionDetail(app, routes, { signal, onMilestone, onDeleted }) {
  const error = errorLine();
  const turns = timeline(routes, signal);
  const messages = transcript(app, routes);
  const state = h("span");
  const facts = h("span", { class: "muted" });
  /** @type {Thread} */
  let thread;

  async function remove() {
    const effect = "Its messages, its audit and its waiting calls are removed for good.";
    if (!(await confirmed("Delete this session?", effect, "Delete"))) return;
    await routes.delete();
    onDeleted();
  }

  const stop = () => routes.post("interrupt", { messageId: thread.messageId });
  const interrupt = button("Interrupt", () => error.attempt(stop));
  interrupt.disabled = true;
  const actions = h(
    "div",
    { class: "actions" },
    interrupt,
    button("Export", () => error.attempt(() => saveJournal(routes))),
    button("Delete", () => error.attempt(remove), "danger"),
  );

  const showStatus = onChange((/** @type {string} */ status) => fill(state, badge(status, status)));
  const draw = oncePerFrame(() => {
    showStatus(thread.status);
    fill(facts, joined(routes.id, usageText(thread.usage)));
    interrupt.disabled = !thread.busy;
    messages.update(thread);
  });
  watchThread(routes, signal, {
    onChange(latest) {
      thread = latest;
      draw();
    },
    onMilestone() {
      turns.refresh();
      onMilestone();
    },
    onRefused: error.show,
  });

  const views = { Timeline: turns.element, Messages: messages.element };
  return [
    paneHeader(h("h2", {}, visible(routes.owner ?? "")), state, actions),
    h("div", { class: "sub-header" }, switcher(views), facts),
    error.element,
    ...Object.values(views),
  ];
}

/**
 * Buttons that each show one of these elements, at first the first.
 * @param {Record<string, HTMLElement>} views
 */
function switcher(views) {
  const elements = Object.values(views);
  const buttons = Object.keys(views).map((name, index) => button(name, () => show(index), "quiet"));
  /** @param {number} chosen */
  function show(chosen) {
    elements.forEach((element, index) => {
      element.hidden = index !== chosen;
      buttons[index].ariaPressed = String(index === chosen);
    });
  }
  show(0);
  return h("div", { class: "switcher" }, ...buttons);
}

/** @param {ThreadRoutes} routes */
async function saveJournal(routes) {
  const pages = await routes.pages("export");
  const journal = { head: pages.at(-1).head, records: pages.flatMap(({ records }) => records) };
  const content = new Blob([JSON.stringify(journal, null, 2)], { type: "application/json" });
  download(`${routes.agent}-${routes.id}.json`, content);
}
