// The frame of every screen: a list, and beside it the chosen item. A phone shows one at a time.

import { fill, h } from "./dom.js";
import { iconButton } from "./widgets.js";

/** @import { Child } from "./dom.js" */

/**
 * @param {string} label The list's name.
 * @param {AbortSignal} signal
 * @param {Child[]} children The list, and its controls.
 */
export function panes(label, signal, ...children) {
  const list = h("nav", { class: "list-pane", "aria-label": label, tabindex: -1 }, ...children);
  const detail = h("section", { class: "detail-pane", tabindex: -1 });
  const element = h("div", { class: "panes" }, list, detail);
  let opened = new AbortController();
  // A link to the item that is already open changes no address.
  list.addEventListener("click", ({ target }) => {
    if (!(/** @type {Element} */ (target).closest("a"))) return;
    element.dataset.front = "detail";
    detail.focus();
  });
  element.addEventListener("showlist", () => {
    element.dataset.front = "list";
    list.focus();
  });
  return {
    element,
    /**
     * Replace the item. `draw` gets a signal that aborts when the item is replaced in its turn.
     * @param {"list" | "detail"} front The pane that a phone shows.
     * @param {(signal: AbortSignal) => Child[]} draw
     */
    open(front, draw) {
      opened.abort();
      opened = new AbortController();
      element.dataset.front = front;
      fill(detail, ...draw(AbortSignal.any([signal, opened.signal])));
      // Or the Tab key would first go through every row of the list.
      if (front === "detail") detail.focus();
    },
  };
}

/**
 * Bring the list to the front, on a phone.
 * @param {HTMLElement} part The frame, or an element in it.
 */
export function showList(part) {
  part.dispatchEvent(new Event("showlist", { bubbles: true }));
}

/**
 * The top of an item's pane. On a phone it has the button that leads back to the list.
 * @param {Child[]} children
 */
export function paneHeader(...children) {
  const back = iconButton("list", "Show the list", () => showList(back));
  back.classList.add("narrow-only");
  return h("header", { class: "pane-header" }, back, ...children);
}

/**
 * A row of a list: a link with a title, a note at its end, and a second line.
 * @param {Child} title
 * @param {Child} note
 * @param {Child[]} details
 */
export function rowContent(title, note, ...details) {
  return [h("strong", {}, title), h("small", {}, note), h("span", {}, ...details)];
}

/**
 * @param {HTMLElement} link
 * @param {boolean} current Whether it leads to what is shown now.
 */
export function markCurrent(link, current) {
  link.ariaCurrent = current ? "page" : null;
}
