// A list of threads, newest first, for a user's chats and for an operator's sessions.

import { request, url } from "../gateway/api.js";
import { fill, h, keyedList, onChange } from "./dom.js";
import { errorLine } from "./errors.js";
import { markCurrent, rowContent } from "./panes.js";
import { oneAtATime } from "./tasks.js";
import { badge, button, relativeTime } from "./widgets.js";

/** @import { Query } from "../gateway/api.js" */
/** @import { Session } from "../gateway/payloads.js" */

const PAGE_SIZE = 50;

/**
 * @typedef {object} Source
 * @property {string} agent
 * @property {Query} query
 * @property {(session: Session) => string} linkTo
 * @property {string} whenEmpty
 * @property {boolean} [withOwners]
 */

export function threadList() {
  const rows = h("ul", { class: "rows" });
  const end = h("div", { class: "list-end" });
  const error = errorLine();
  /** @type {Source} */
  let source;
  let wanted = PAGE_SIZE;

  const showRows = keyedList(rows, (/** @type {Session} */ each) => each.sessionId, row);
  const more = button("Show more", () => {
    wanted += PAGE_SIZE;
    refresh();
  });
  const refresh = oneAtATime(() =>
    error.attempt(async () => {
      const { sessions, next } = await load(source, wanted);
      showRows(sessions);
      fill(end, !sessions.length && source.whenEmpty, next && more);
    }),
  );

  /** @param {Session} first */
  function row(first) {
    const link = h("a", { class: "row" });
    /** @type {(title: string, status: string, updatedAt: number) => void} */
    const draw = onChange((title, status, updatedAt) => {
      const owner = source.withOwners && h("bdi", {}, first.principal);
      const state = status !== "idle" && badge(status, status);
      const when = relativeTime(updatedAt);
      fill(link, ...rowContent(title || "Untitled", state, owner, when));
    });
    return {
      element: h("li", {}, link),
      /** @param {Session} session */
      update(session) {
        link.href = source.linkTo(session);
        markCurrent(link, link.hash === location.hash);
        draw(session.title, session.status, session.updatedAt);
      },
    };
  }

  return {
    element: h("div", { class: "list" }, error.element, rows, end),
    refresh,
    /** @param {Source} next */
    show(next) {
      source = next;
      refresh();
    },
  };
}

/**
 * The newest `wanted` threads. They are read from the start, since each change reorders them.
 * @param {Source} source
 * @param {number} wanted
 */
async function load({ agent, query }, wanted) {
  /** @type {Session[]} */
  const sessions = [];
  /** @type {string | undefined} */
  let next;
  do {
    const page = { ...query, after: next, limit: Math.min(wanted - sessions.length, 1000) };
    const reply = await request("GET", url(["agents", agent, "threads"], page));
    sessions.push(...reply.sessions);
    next = reply.next;
  } while (next && sessions.length < wanted);
  return { sessions, next };
}
