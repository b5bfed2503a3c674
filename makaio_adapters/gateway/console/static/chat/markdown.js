// Shows an answer's Markdown. While it streams, only its last block is rendered again.

import { h, onChange } from "../ui/dom.js";
import { oneAtATime, sleep } from "../ui/tasks.js";
import { longText } from "../ui/widgets.js";
import { completeLength } from "./blocks.js";
import { render } from "./render.js";

const STREAMING_INTERVAL_MS = 60;

export function markdownView() {
  const element = h("div", { class: "markdown" });
  let wanted = { text: "", streaming: false };
  // The text of the complete blocks that are shown, and how many elements they became.
  let kept = { text: "", count: 0 };

  const draw = oneAtATime(async () => {
    const { text, streaming } = wanted;
    // A finished text is rendered whole, as a reload would show it.
    if (!streaming || !text.startsWith(kept.text)) kept = { text: "", count: 0 };
    const rest = text.slice(kept.text.length);
    const split = streaming ? completeLength(rest) : 0;
    const parts = [rest.slice(0, split), rest.slice(split)];
    const [complete, last] = await Promise.all(parts.map(toElements));
    replaceFrom(element, kept.count, [...complete, ...last]);
    kept = { text: kept.text + parts[0], count: kept.count + complete.length };
    if (streaming) await sleep(STREAMING_INTERVAL_MS);
  });

  const update = onChange((/** @type {string} */ text, /** @type {boolean} */ streaming) => {
    wanted = { text: isJson(text, streaming) ? `~~~\n${text}` : text, streaming };
    draw();
  });
  return { element, update };
}

/**
 * A structured answer is shown as code, since Markdown would drop its backslashes and asterisks.
 * @param {string} text
 * @param {boolean} streaming
 */
function isJson(text, streaming) {
  return /^\s*(\[\s*)?\{\s*"/.test(text) && (streaming || /[}\]]$/.test(text.trimEnd()));
}

/** @param {string} text */
async function toElements(text) {
  const html = text && (await render(text));
  if (html === undefined) return [longText(text)];
  const template = h("template");
  // The only HTML that the console takes in. The gateway renders it with raw HTML and images off.
  template.innerHTML = html;
  for (const anchor of template.content.querySelectorAll("a")) {
    const leadsAway = /^(https?:\/\/|mailto:)/i.test(anchor.getAttribute("href") ?? "");
    if (leadsAway) Object.assign(anchor, { target: "_blank", rel: "noopener noreferrer" });
    else anchor.replaceWith(...anchor.childNodes);
  }
  for (const table of template.content.querySelectorAll("table")) {
    const scroller = h("div", { class: "table", tabindex: 0 });
    table.replaceWith(scroller);
    scroller.append(table);
  }
  return [...template.content.children];
}

/**
 * Make these the children from `start` on. Equal ones stay, and so does a selection in them.
 * @param {Element} parent
 * @param {number} start
 * @param {Element[]} elements
 */
function replaceFrom(parent, start, elements) {
  const old = [...parent.children].slice(start);
  elements.forEach((element, index) => {
    if (!old[index]) parent.append(element);
    else if (!old[index].isEqualNode(element)) old[index].replaceWith(element);
  });
  for (const extra of old.slice(elements.length)) extra.remove();
}
