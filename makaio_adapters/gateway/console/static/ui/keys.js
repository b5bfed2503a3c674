// What the Enter key does.

/**
 * A held key repeats, and by then the focus may be on another button, such as Allow.
 * @param {KeyboardEvent} event
 */
export function ignoreHeldEnter(event) {
  if (event.key === "Enter" && event.repeat) event.preventDefault();
}

/**
 * Enter sends, and Shift+Enter starts a new line. On a touch screen, only a button sends.
 * @param {KeyboardEvent} event
 */
export function isSendKey({ key, shiftKey, isComposing }) {
  return key === "Enter" && !shiftKey && !isComposing && !matchMedia("(pointer: coarse)").matches;
}
