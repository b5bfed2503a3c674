// Finds the part of a streaming Markdown text that later text will not change.

const FENCE = /^\s*(`{3,}|~{3,})/;
// A line that is indented, or may be a list's item, can continue the block before a blank line.
const NEW_BLOCK = /^([^\s\d*+-]|\*\*)/;

/**
 * The length of the text's complete blocks. The block after them is still being written.
 * @param {string} text
 */
export function completeLength(text) {
  let complete = 0;
  let position = 0;
  let openFence = "";
  let afterBlank = false;
  for (const line of text.split("\n")) {
    if (afterBlank && !openFence && NEW_BLOCK.test(line)) complete = position;
    const fence = FENCE.exec(line)?.[1];
    if (fence && !openFence) openFence = fence;
    else if (fence?.startsWith(openFence) && line.trim() === fence) openFence = "";
    afterBlank = !line.trim();
    position += line.length + 1;
  }
  return complete;
}
