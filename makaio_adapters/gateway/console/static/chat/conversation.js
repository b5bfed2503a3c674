// One of the user's threads: its messages, the box to write in, and what can be done to it.

import { ThreadRoutes } from "../gateway/threads.js";
import { fill, h, oncePerFrame } from "../ui/dom.js";
import { InputError } from "../ui/errors.js";
import { usageText } from "../ui/format.js";
import { paneHeader } from "../ui/panes.js";
import { link } from "../ui/routes.js";
import { button, confirmed, emptyState, iconButton } from "../ui/widgets.js";
import { composer } from "./composer.js";
import { sender } from "./send.js";
import { transcript } from "./transcript.js";
import { turnStatus } from "./turn-status.js";
import { watchThread } from "./watch.js";

/** @import { ServedAgent, Block } from "../gateway/payloads.js" */
/** @import { App } from "../shell.js" */
/** @import { Thread, UserEntry } from "./thread.js" */

/**
 * @param {App} app
 * @param {{agent: ServedAgent, id: string, signal: AbortSignal, onMilestone: () => void}} options
 */
export function conversation(app, { agent, id, signal, onMilestone }) {
  const routes = new ThreadRoutes(agent.name, id);
  /** @type {Thread} */
  let thread;
  /** @type {ReturnType<typeof composer> | undefined} It is shown in place of the usual box. */
  let editBox;

  const post = sender(routes);
  /** @type {(blocks: Block[], replaces?: string) => Promise<void>} */
  const send = (blocks, replaces) => post(blocks, replaces).then(messages.scrollToEnd);
  const currentBox = () => editBox ?? box;

  /** @param {UserEntry} [entry] The message to edit. Without one, the usual box comes back. */
  function edit(entry) {
    const shown = currentBox();
    editBox =
      entry &&
      composer({
        ...boxOptions,
        draftKey: [...boxOptions.draftKey, entry.id],
        onSend: (blocks) => send(blocks, entry.id),
        edit: { blocks: entry.blocks, onClose: () => edit() },
      });
    shown.element.replaceWith(currentBox().element);
    currentBox().update(thread.busy);
    currentBox().focus();
  }

  async function regenerate() {
    const { lastInput: message, lastAnswers } = thread;
    if (message?.type !== "user") return;
    const warning = "This turn called tools. What they did is not undone, and may be done again.";
    const called = lastAnswers.some(({ calls }) => calls.length);
    if (called && !(await confirmed("Ask again?", warning, "Ask again"))) return;
    currentBox().focus();
    await currentBox().error.attempt(async () => {
      if (thread.lastInput?.id !== message.id) {
        throw new InputError("The thread has changed meanwhile, so nothing was asked again.");
      }
      await send(message.blocks, message.id).catch((error) => {
        // The thread may have been rewound all the same, so a box keeps the message.
        if (!error.isFinal) edit(message);
        currentBox().error.show(error);
      });
    });
  }

  async function remove() {
    const effect = "Its messages and its waiting calls are removed for good.";
    if (!(await confirmed("Delete this thread?", effect, "Delete"))) return;
    await routes.delete();
    location.replace(link(["chat", agent.name]));
  }

  const boxOptions = {
    draftKey: [app.me.subject, agent.name, id],
    maxBytes: agent.maxMessageBytes,
    onSend: send,
    onStop: () => routes.post("interrupt", { messageId: thread.messageId }),
  };
  const box = composer(boxOptions);
  const status = turnStatus(regenerate);
  const start = welcome(agent, (content) => {
    box.focus();
    box.error.attempt(() => send([{ type: "text", content }]));
  });
  const messages = transcript(app, routes, { after: [start, status.element], onEdit: edit });
  const usage = h("span", { class: "muted usage" });
  const timeline = link(["sessions", agent.name, id], { of: app.me.subject });
  const tools = h(
    "div",
    { class: "actions", hidden: true },
    usage,
    app.me.roles.includes("operator") && h("a", { class: "button", href: timeline }, "Timeline"),
    iconButton("trash", "Delete this thread", () => currentBox().error.attempt(remove)),
  );

  const draw = oncePerFrame(() => {
    const empty = ![thread.entries, thread.refused, thread.queued].some(({ length }) => length);
    tools.hidden = empty;
    start.hidden = !empty;
    fill(usage, usageText(thread.usage));
    messages.update(thread);
    status.update(thread);
    currentBox().update(thread.busy);
  });
  watchThread(routes, signal, {
    onChange(latest) {
      thread = latest;
      draw();
    },
    onMilestone,
    onRefused: box.error.show,
  });
  queueMicrotask(box.focus);
  return [paneHeader(h("h2", {}, agent.name), tools), messages.element, box.element];
}

/**
 * The agent's description. Each of its lines that starts with "- " is a message to try.
 * @param {ServedAgent} agent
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
