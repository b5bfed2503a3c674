// What a person has written and not yet sent. It is kept in this tab until they sign out.

import { h } from "./dom.js";

/** @type {Map<string, any>} */
const inMemory = new Map();

/**
 * A value that outlives the screen that shows it, though not a reload.
 * @template Value
 * @param {string[]} key
 * @param {() => Value} create
 * @returns {Value}
 */
export function kept(key, create) {
  const name = JSON.stringify(key);
  if (!inMemory.has(name)) inMemory.set(name, create());
  return inMemory.get(name);
}

/** Forget everything, the token too. */
export function clearTab() {
  inMemory.clear();
  sessionStorage.clear();
}

/**
 * A text that also survives a reload.
 * @param {string[]} key
 */
export function storedText(key) {
  const name = JSON.stringify(key);
  return {
    get: () => sessionStorage.getItem(name),
    /** @param {string} text */
    set(text) {
      sessionStorage.removeItem(name);
      try {
        if (text) sessionStorage.setItem(name, text);
      } catch {
        // The storage holds a few megabytes. A longer text is kept only by its text area.
      }
    },
  };
}

/**
 * A text area that keeps its text under this key.
 * @param {string[]} key
 * @param {import("./dom.js").Attributes} attributes
 * @param {string} [initial] The text if there is no draft.
 */
export function draftArea(key, attributes, initial = "") {
  const stored = storedText(key);
  const area = h("textarea", { ...attributes, oninput: () => stored.set(area.value) });
  area.value = stored.get() ?? initial;
  return {
    area,
    /** @param {string} text */
    set(text) {
      area.value = text;
      stored.set(text);
    },
  };
}
