// JSON that keeps every digit. An id of 19 digits must be shown, and sent back, as it is.

const { rawJSON } = /** @type {{rawJSON?: (text: string) => unknown}} */ (JSON);

/**
 * @param {string} text
 * @returns {any}
 */
export function parse(text) {
  // A reviver is slow, and only a number of 16 digits or more can be rounded.
  if (!rawJSON || !/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, /** @type {{source?: string}} */ { source = "" } = {}) =>
    /^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? rawJSON(source) : value,
  );
}
