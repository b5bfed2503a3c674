// node agui.mjs URL STORY: one story, with the real HttpAgent, which verifies every event.
// The agent is the one in ../conftest.py.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { HttpAgent } from "@ag-ui/client";

const [url, story] = process.argv.slice(2);
const headers = (who) => ({ Authorization: `Bearer ${who}`, "Content-Type": "application/json" });
const open = (options) =>
  new HttpAgent({ url: `${url}/agents/shop/ag-ui`, headers: headers("ann"), threadId: "t", ...options });
const contents = (agent) => agent.messages.map((each) => each.content).filter(Boolean);
const answer = (id, approved) => ({ interruptId: id, status: "resolved", payload: { approved } });
// The client only warns of a field that it strips.
console.warn = (...words) => assert.fail(words.join(" "));

async function call(who, path, body) {
  const method = body ? "POST" : "GET";
  const response = await fetch(url + path, { method, headers: headers(who), body: JSON.stringify(body) });
  assert.ok(response.ok, path);
  return response.json();
}

async function approve() {
  let approvals = [];
  while (!approvals.length) ({ approvals } = await call("approver", "/approvals"));
  await call("approver", `/agents/shop/approvals/${approvals[0].approvalId}`, { action: "allow" });
}

/** Runs the agent, and gives the last event. */
async function run(agent, text, { each, ...parameters } = {}) {
  if (text) agent.addMessage({ id: randomUUID(), role: "user", content: text });
  let last;
  const onEvent = ({ event }) => {
    last = event;
    each?.(event);
  };
  await agent.runAgent(parameters, { onEvent });
  return last;
}

async function assertReloadShowsTheSame(agent) {
  const reloaded = open();
  await run(reloaded);
  assert.deepEqual(contents(reloaded), contents(agent));
}

const stories = {
  async client_tool() {
    const agent = open();
    const tools = [{ name: "locate", description: "Where the user is.", parameters: { type: "object" } }];
    const [toolCallId] = (await run(agent, "locate", { tools })).outcome.pendingToolCallIds;
    agent.addMessage({ id: "mine", role: "tool", toolCallId, content: "Oslo" });
    assert.deepEqual((await run(agent, null, { tools })).outcome, { type: "success" });
    const ids = agent.messages.map((each) => each.id);
    await run(agent);
    assert.deepEqual(agent.messages.map((each) => each.id), ids);
    assert.deepEqual(contents(agent), ["locate", "Oslo", "Tool said: Oslo"]);
  },
  async ignored_client_tool() {
    const agent = open();
    await run(agent, "locate", { tools: [{ name: "locate", description: "" }] });
    assert.deepEqual(contents(agent), ["locate", "Echo: locate"]);
  },
  async result_that_is_not_the_users() {
    const agent = open();
    await run(agent, "job");
    const toolCallId = agent.messages[1].toolCalls[0].id;
    agent.addMessage({ id: "mine", role: "tool", toolCallId, content: "Paid." });
    const resume = [{ interruptId: agent.pendingInterrupts[0].id, status: "resolved" }];
    assert.equal((await run(agent, null, { resume })).code, "forbidden");
  },
  async retry() {
    const agent = open();
    let streamed = "";
    await run(agent, "retry", { each: (event) => (streamed += event.delta ?? "") });
    assert.match(streamed, /Wrong /);
    assert.deepEqual(contents(agent), ["retry", "Echo: retry"]);
  },
  async background_approval() {
    const agent = open();
    assert.deepEqual((await run(agent, "background")).outcome, { type: "success" });
    assert.deepEqual((await run(agent, "hi")).outcome, { type: "success" });
    await approve();
    while (agent.messages.filter((each) => each.role === "assistant").length < 4) {
      assert.deepEqual((await run(agent)).outcome, { type: "success" });
    }
    assert.equal(agent.messages.find((each) => each.role === "tool").content, "Refunded 250");
    assert.deepEqual(agent.messages.filter((m) => m.role === "user").map((m) => m.content), ["background", "hi"]);
    await assertReloadShowsTheSame(agent);
  },
  async someone_else_approves() {
    const agent = open();
    await Promise.all([run(agent, "confirm"), approve()]);
    assert.deepEqual(contents(agent), ["confirm", "Refunded 250", "Tool said: Refunded 250"]);
  },
  async nobody_approves() {
    const agent = open();
    const [{ id, reason }] = (await run(agent, "confirm")).outcome.interrupts;
    assert.equal(reason, "makaio:waiting");
    const { approvals } = await call("ann", "/approvals");
    const own = await run(open(), null, { resume: [answer(approvals[0].approvalId, true)] });
    assert.equal(own.code, "forbidden");
    assert.equal((await run(open(), "hi")).code, "approval_pending");
    const end = await run(agent, null, { resume: [{ interruptId: id, status: "cancelled" }] });
    assert.deepEqual(end.outcome, { type: "cancelled" });
  },
  async two_approvals() {
    const [first, second] = (await run(open(), "two")).outcome.interrupts;
    const mixed = await run(open(), null, { resume: [answer(first.id, true), answer("x_1", true)] });
    assert.equal(mixed.code, "unknown_approval");
    const rest = await run(open(), null, { resume: [answer(first.id, false)] });
    assert.deepEqual(rest.outcome.interrupts, [second]);
    const resume = [{ interruptId: first.id, status: "cancelled" }, answer(second.id, true)];
    assert.deepEqual((await run(open(), null, { resume })).outcome, { type: "success" });
  },
  async sub_agent() {
    const agent = open();
    const [{ id, toolCallId }] = (await run(agent, "clerk")).outcome.interrupts;
    const calls = agent.messages.flatMap((each) => each.toolCalls ?? []);
    assert.equal(calls.find((each) => each.id === toolCallId).function.name, "refund");
    await run(agent, null, { resume: [answer(id, true)] });
    assert.equal(contents(agent).at(-1), "Tool said: Tool said: Refunded 250");
  },
  async reload_and_stop() {
    const agent = open();
    await run(agent, "hold", { each: (event) => event.delta === "One " && agent.abortRun() });
    const stop = (event) => event.delta === "One " && call("ann", "/agents/shop/threads/t/interrupt", {});
    assert.deepEqual((await run(agent, null, { each: stop })).outcome, { type: "cancelled" });
    assert.deepEqual(contents(agent), ["hold", "Hm.", "One "]);
  },
  async failure() {
    const end = await run(open(), "fail");
    assert.deepEqual([end.type, end.code, end.message], ["RUN_ERROR", "auth", "The turn failed (auth)."]);
  },
  async refusals() {
    console.error = () => {}; // The client logs each error that it throws.
    for (const [options, status, code] of [
      [{ headers: headers("approver") }, 403, "forbidden"],
      [{ url: `${url}/agents/none/ag-ui` }, 404, "unknown_agent"],
      [{ threadId: "a/b" }, 400, "invalid_request"],
      [{ initialMessages: [{ id: "", role: "user", content: "hi" }] }, 400, "invalid_request"],
    ]) {
      await assert.rejects(run(open(options)), (e) => e.status === status && e.payload.error.code === code);
    }
    const end = await run(open(), " ");
    assert.deepEqual([end.type, end.code], ["RUN_ERROR", "invalid_request"]);
  },
};

await stories[story]();
