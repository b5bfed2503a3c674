import { h } from "../ui/dom.js";
import { exactJson, visible } from "../ui/format.js";
import { longText } from "../ui/widgets.js";

/**
 * A call's exact arguments. Each value is JSON, so that 5 and "5" differ.
 * @param {object} args
 */
export function argumentList(args) {
  const rows = Object.entries(args).flatMap(([name, value]) => [
    h("dt", {}, visible(JSON.stringify(name).slice(1, -1))),
    h("dd", {}, longText(withLineBreaks(exactJson(value)))),
  ]);
  if (!rows.length) return h("p", { class: "muted" }, "It has no arguments.");
  return h("dl", { class: "arguments" }, ...rows);
}

/**
 * Break the line after each escaped newline, so that a letter can be read.
 * @param {string} json
 */
function withLineBreaks(json) {
  return json.replace(/\\./g, (escape) => (escape === "\\n" ? "\\n\n" : escape));
}
