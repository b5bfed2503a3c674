// What an answer drew on: the tools that its provider ran, and the sources that it cites.

import { argumentList } from "../approvals/arguments.js";
import { h } from "../ui/dom.js";
import { preview, visible } from "../ui/format.js";
import { badge } from "../ui/widgets.js";

/** @import { Citation, HostedCall } from "../gateway/payloads.js" */

/** @param {HostedCall} call */
export function hostedCard({ toolName, args }) {
  const summary = h(
    "summary",
    {},
    h("code", {}, visible(toolName)),
    h("span", { class: "hint" }, preview(args)),
    h("span", {}, badge("Run by the provider", "hosted")),
  );
  const body = h("div", { class: "call-body" }, h("h3", {}, "Arguments"), argumentList(args));
  return h("div", { class: "call" }, h("details", {}, summary, body));
}

/** @param {Citation[]} citations */
export function sourceItems(citations) {
  // A model cites one source for each claim that it takes from it.
  const sources = Map.groupBy(citations, ({ url, title }) => url ?? title);
  return [...sources.values()].map((same) => {
    const quotes = new Set(same.flatMap(({ quote }) => quote || []));
    return h("li", {}, ...sourceName(same[0]), ...[...quotes].map((text) => h("q", {}, text)));
  });
}

/**
 * The title comes from the source itself, so a link also names the host that it leads to.
 * @param {Citation} citation
 */
function sourceName({ url = "", title }) {
  const name = visible(title || url || "A source without a name");
  const target = /^https?:\/\//i.test(url) && URL.parse(url);
  if (!target) return [name];
  const link = h("a", { href: target.href, target: "_blank", rel: "noopener noreferrer" }, name);
  return [link, " ", h("small", {}, target.host)];
}
