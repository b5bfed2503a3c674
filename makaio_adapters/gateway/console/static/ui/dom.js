// Builds and updates elements. A string is always added as text, never as HTML.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => void)>} Attributes */

/**
 * A new element. An attribute such as `onclick` whose value is a function becomes a listener.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  fill(element, ...children);
  return element;
}

/**
 * Replace an element's children, leaving out the absent ones.
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children) if (child) element.append(child);
}

/** Whether the person has selected some text, which drawing it again would drop. */
export function hasSelection() {
  return getSelection()?.type === "Range";
}

/**
 * A function that calls `draw` only when its arguments differ from the last time, so that what has
 * not changed keeps its focus and its selection.
 * @template {unknown[]} Values
 * @param {(...values: Values) => void} draw
 * @returns {(...values: Values) => void}
 */
export function onChange(draw) {
  /** @type {Values | undefined} */
  let last;
  return (...values) => {
    if (last?.every((value, index) => value === values[index])) return;
    last = values;
    draw(...values);
  };
}

/**
 * A function that has `draw` called before the next frame, once for any number of calls.
 * @param {() => void} draw
 */
export function oncePerFrame(draw) {
  let frame = 0;
  return () => {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(draw);
  };
}

/**
 * @template Item
 * @typedef {{element: HTMLElement, update?: (item: Item) => void}} View
 */

/**
 * A function that makes `parent` show these items. An item keeps its element while its key stays.
 * @template Item
 * @param {HTMLElement} parent
 * @param {(item: Item) => string} keyOf
 * @param {(item: Item) => View<Item>} create
 * @returns {(items: Item[]) => void}
 */
export function keyedList(parent, keyOf, create) {
  /** @type {Map<string, View<Item>>} */
  const views = new Map();
  return (items) => {
    const wanted = new Map(items.map((item) => [keyOf(item), item]));
    for (const [key, view] of views) {
      if (wanted.has(key)) continue;
      view.element.remove();
      views.delete(key);
    }
    let next = parent.firstChild;
    for (const [key, item] of wanted) {
      const view = views.get(key) ?? create(item);
      views.set(key, view);
      view.update?.(item);
      if (view.element === next) next = next.nextSibling;
      else parent.insertBefore(view.element, next);
    }
  };
}
