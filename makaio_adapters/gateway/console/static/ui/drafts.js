// What a person has typed and not yet sent. It survives a reload and a new sign-in, in this tab.

import { h } from "./dom.js";

/**
 * A text area that keeps its text under this key.
 * @param {string[]} key
 * @param {import("./dom.js").Attributes} attributes
 * @param {string} [initial] The text if there is no draft.
 */
export function draftArea(key, attributes, initial = "") {
  const name = JSON.stringify(key);
  const area = h("textarea", { ...attributes, oninput: () => save(name, area.value) });
  area.value = sessionStorage.getItem(name) ?? initial;
  return {
    area,
    /** @param {string} text */
    set(text) {
      area.value = text;
      save(name, text);
    },
  };
}

/**
 * @param {string} name
 * @param {string} text
 */
function save(name, text) {
  sessionStorage.removeItem(name);
  try {
    if (text) sessionStorage.setItem(name, text);
  } catch {
    // The storage holds a few megabytes. A longer text is kept only by its text area.
  }
}
