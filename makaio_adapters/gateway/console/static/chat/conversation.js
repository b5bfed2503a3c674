// One of the user's threads: its messages, the box to write in, and what can be done to it.

import { RequestError } from "../gateway/api.js";
import { newId, ThreadRoutes } from "../gateway/threads.js";
import { fill, h, oncePerFrame } from "../ui/dom.js";
import { usageText } from "../ui/format.js";
import { paneHeader } from "../ui/panes.js";
import { link } from "../ui/routes.js";
import { button, confirmed, emptyState, iconButton } from "../ui/widgets.js";
import { composer } from "./composer.js";
import { transcript } from "./transcript.js";
import { turnStatus } from "./turn-status.js";
import { watchThread } from "./watch.js";

/** @import { Agent, Block } from "../gateway/payloads.js" */
/** @import { App } from "../shell.js" */
/** @import { Thread } from "./thread.js" */

/**
 * @param {App} app
 * @param {{agent: Agent, id: string, signal: AbortSignal, onMilestone: () => void}} options
 */
export function conversation(app, { agent, id, signal, onMilestone }) {
  const routes = new ThreadRoutes(agent.name, id);
  /** @type {Thread} */
  let thread;

  /** @type {(blocks: Block[], messageId: string, replaces?: string) => Promise<void>} */
  const send = async (blocks, messageId, replaces) => {
    if (replaces) await rewind(routes, replaces);
    await routes.post("messages", { message: { blocks }, messageId });
    messages.scrollToEnd();
  };

  async function regenerate() {
    const { lastInput: message, lastAnswers } = thread;
    if (message?.type !== "user") return;
    const warning = "This turn called tools. What they did is not undone, and may be done again.";
    const called = lastAnswers.some(({ calls }) => calls.length);
    if (called && !(await confirmed("Ask again?", warning, "Ask again"))) return;
    // Through the box, so that the message is still there if sending it fails.
    box.resend(message);
  }

  async function remove() {
    const effect = "Its messages and its waiting calls are removed for good.";
    if (!(await confirmed("Delete this thread?", effect, "Delete"))) return;
    await routes.delete();
    location.replace(link(["chat", agent.name]));
  }

  const box = composer({
    draftKey: [app.me.subject, agent.name, id],
    maxBytes: agent.maxMessageBytes,
    onSend: send,
    onStop: () => routes.post("interrupt", { messageId: thread.messageId }),
  });
  const status = turnStatus(regenerate);
  const start = welcome(agent, (content) => {
    box.error.attempt(() => send([{ type: "text", content }], newId()));
  });
  const messages = transcript(app, routes, { after: [start, status.element], onEdit: box.edit });
  const usage = h("span", { class: "muted usage" });
  const timeline = link(["sessions", agent.name, id], { of: app.me.subject });
  const tools = h(
    "div",
    { class: "actions", hidden: true },
    usage,
    app.me.roles.includes("operator") && h("a", { class: "button", href: timeline }, "Timeline"),
    iconButton("trash", "Delete this thread", () => box.error.attempt(remove)),
  );

  const draw = oncePerFrame(() => {
    const empty = !thread.entries.length && !thread.queued.length;
    tools.hidden = empty;
    start.hidden = !empty;
    fill(usage, usageText(thread.usage));
    messages.update(thread);
    status.update(thread);
    box.update(thread.busy);
  });
  watchThread(routes, signal, {
    onChange(latest) {
      thread = latest;
      draw();
    },
    onMilestone,
    onRefused: box.error.show,
  });
  // On a phone, the keyboard would cover the messages.
  if (matchMedia("(pointer: fine)").matches) queueMicrotask(box.focus);
  return [paneHeader(h("h2", {}, agent.name), tools), messages.element, box.element];
}

/**
 * @param {ThreadRoutes} routes
 * @param {string} messageId
 */
async function rewind(routes, messageId) {
  try {
    await routes.post("rewind", { messageId });
  } catch (error) {
    // An earlier try has taken it out, or it never entered the history.
    if (!(error instanceof RequestError && error.code === "unknown_message")) throw error;
  }
}

/**
 * The agent's description. Each of its lines that starts with "- " is a message to try.
 * @param {Agent} agent
 * @param {(text: string) => void} onChoose
 */
function welcome({ name, description }, onChoose) {
  const lines = description.split("\n");
  const suggestions = lines.filter((line) => line.startsWith("- ")).map((line) => line.slice(2));
  const about = lines.filter((line) => !line.startsWith("- ")).join("\n");
  return emptyState(
    `A new thread with ${name}`,
    h("p", {}, about.trim() || "Write a message to start."),
    h(
      "div",
      { class: "suggestions" },
      ...suggestions.map((text) => button(text, () => onChoose(text))),
    ),
  );
}
