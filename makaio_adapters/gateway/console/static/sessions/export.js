import { download } from "../ui/widgets.js";

/** @import { ThreadRoutes } from "../gateway/threads.js" */

/**
 * Save a thread's journal and its sub-agents' as one file.
 * @param {ThreadRoutes} routes
 */
export async function saveExport(routes) {
  const pages = await routes.pages("export");
  const whole = {
    head: pages.at(-1)?.head,
    records: pages.flatMap((page) => page.records),
    subagents: pages.flatMap((page) => page.subagents ?? []),
    missing: pages.flatMap((page) => page.missing ?? []),
  };
  const content = new Blob([JSON.stringify(whole, null, 2)], { type: "application/json" });
  download(`${routes.agent}-${routes.id}.json`, content);
}
