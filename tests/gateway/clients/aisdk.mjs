// node aisdk.mjs URL STORY VERSION: one story, with the class behind useChat and the stock transport.
// The agent is the one in ../conftest.py.
import assert from "node:assert/strict";

const [url, story, sdk] = process.argv.slice(2);
const ai = await import(sdk === "6" ? "ai6" : "ai");
const headers = (who) => ({ Authorization: `Bearer ${who}`, "Content-Type": "application/json" });
const parts = (chat) => chat.messages.flatMap((message) => message.parts);
const texts = (chat) => parts(chat).filter((part) => part.type === "text").map((part) => part.text);
const calls = (chat) => parts(chat).filter(ai.isToolUIPart);
const states = (chat) => calls(chat).map((part) => part.state);

/** `onChange` is called with the chat whenever a message changes. */
function open({ messages = [], onChange, ...options } = {}) {
  const state = {
    status: "ready",
    messages: structuredClone(messages),
    snapshot: (value) => structuredClone(value),
    pushMessage: (message) => (state.messages = [...state.messages, message]),
    popMessage: () => (state.messages = state.messages.slice(0, -1)),
    replaceMessage(at, message) {
      state.messages = state.messages.with(at, message);
      onChange?.(chat);
    },
  };
  const api = `${url}/agents/shop/ai-sdk?sdk=${sdk}`;
  const transport = new ai.DefaultChatTransport({ api, headers: headers("ann") });
  const chat = new (class extends ai.AbstractChat {})({ id: "t", state, transport, ...options });
  return chat;
}

async function call(who, path, body) {
  const method = body ? "POST" : "GET";
  const response = await fetch(url + path, { method, headers: headers(who), body: JSON.stringify(body) });
  assert.equal(response.status, 200);
  return response.json();
}

async function approve() {
  let approvals = [];
  while (!approvals.length) ({ approvals } = await call("approver", "/approvals"));
  await call("approver", `/agents/shop/approvals/${approvals[0].approvalId}`, { action: "allow" });
}

/** A chat keeps its error, and does not throw it. */
async function send(chat, text, more) {
  await chat.sendMessage(text === undefined ? undefined : { text, ...more });
  assert.ifError(chat.error);
  return chat;
}

async function decide(chat, part, approved) {
  await chat.addToolApprovalResponse({ id: part.approval.id, approved });
  await send(chat);
}

async function load(options) {
  const messages = await call("ann", "/agents/shop/ai-sdk/t/messages");
  return open({ messages: await ai.validateUIMessages({ messages }), ...options });
}

async function resume(chat) {
  await chat.resumeStream();
  assert.ifError(chat.error);
  return chat;
}

async function assertReloadShowsTheSame(chat) {
  const view = (each) => [each.messages.map((message) => message.id), texts(each), states(each)];
  const reloaded = await load();
  assert.deepEqual(view(reloaded), view(chat));
  assert.deepEqual(view(await resume(reloaded)), view(chat));
}

const stories = {
  async client_tool() {
    const asked = [];
    await new Promise((resolve) => {
      const chat = open({
        sendAutomaticallyWhen: ai.lastAssistantMessageIsCompleteWithToolCalls,
        onToolCall({ toolCall: { toolName, toolCallId } }) {
          asked.push(toolName);
          chat.addToolOutput({ tool: toolName, toolCallId, output: { city: "Oslo" } });
        },
        onFinish: ({ finishReason }) => finishReason !== "tool-calls" && resolve(chat),
      });
      chat.sendMessage({ text: "ask_user" });
    }).then(async (chat) => {
      assert.deepEqual(calls(chat)[0].output, { city: "Oslo" });
      assert.match(texts(chat)[1], /^Tool said: .*Oslo/);
      await assertReloadShowsTheSame(chat);
    });
    assert.deepEqual(asked, ["ask_user"]);
  },
  async client_tool_fails_after_a_reload() {
    await send(open(), "ask_user");
    let toolCallId;
    const chat = await resume(await load({ onToolCall: ({ toolCall }) => void ({ toolCallId } = toolCall) }));
    await chat.addToolOutput({ tool: "ask_user", toolCallId, state: "output-error", errorText: "No GPS." });
    await send(chat);
    assert.deepEqual([states(chat), texts(chat)], [["output-error"], ["ask_user", "Tool said: The call was denied, or could not be done. No GPS."]]);
  },
  async result_that_is_not_the_users() {
    const chat = await send(open({ onToolCall: () => assert.fail("The page was asked.") }), "job");
    await chat.addToolOutput({ tool: "job", toolCallId: calls(chat)[0].toolCallId, output: "Paid." });
    await assert.rejects(send(chat), /forbidden/);
  },
  async edits() {
    const chat = open();
    for (const text of ["one", "second", "third"]) await send(chat, text);
    const messageId = chat.messages[2].id;
    for (const text of ["confirm", "deux"]) await send(chat, text, { messageId });
    const answerId = chat.lastMessage.id;
    await chat.regenerate();
    assert.notEqual(chat.lastMessage.id, answerId);
    assert.deepEqual(texts(chat), ["one", "Echo: one", "deux", "Echo: deux"]);
    await assertReloadShowsTheSame(chat);
    await assert.rejects(send(await load(), " ", { messageId }), /empty/);
    await assertReloadShowsTheSame(chat);
    await chat.regenerate({ messageId: chat.messages[1].id });
    assert.deepEqual(texts(chat), ["one", "Echo: one"]);
    await assertReloadShowsTheSame(chat);
  },
  async repeated_request() {
    const first = await send(open({ generateId: () => "m1" }), "one");
    await send(open(), "confirm");
    const again = await send(open({ generateId: () => "m1" }), "one");
    assert.deepEqual([again.lastMessage.id, texts(again)[1]], [first.lastMessage.id, "Echo: one"]);
    assert.equal(parts(again).at(-1).type, "text");
    const other = open({ generateId: () => "m1" });
    await other.sendMessage({ text: "other" });
    assert.match(other.error.message, /message_exists/);
  },
  async retry() {
    const chat = await send(open(), "retry");
    const dropped = sdk === "6" ? ["step-start", "reasoning", "text", "data-discard"] : [];
    assert.deepEqual(chat.lastMessage.parts.map((part) => part.type), [...dropped, "step-start", "text"]);
    assert.deepEqual(texts(await load()), ["retry", "Echo: retry"]);
  },
  async background_approval() {
    const chat = await send(open(), "background");
    assert.deepEqual(states(chat), ["output-available"]);
    await send(chat, "hi");
    await approve();
    while (chat.messages.length < 5) await resume(chat);
    assert.deepEqual(chat.messages.map((m) => m.role), ["user", "assistant", "user", "assistant", "assistant"]);
    assert.equal(calls(await load())[0].output, "Refunded 250");
    await assertReloadShowsTheSame(chat);
  },
  async someone_else_approves() {
    const [chat] = await Promise.all([send(open(), "confirm"), approve()]);
    assert.deepEqual(texts(chat), ["confirm", "Tool said: Refunded 250"]);
  },
  async someone_else_approves_later() {
    const chat = await send(open(), "confirm");
    assert.equal(parts(chat).at(-1).data.calls[0].toolName, "refund");
    await assert.rejects(send(open(), "hi"), /approval_pending/);
    const [{ approvalId }] = (await call("ann", "/approvals")).approvals;
    const own = open({ messages: chat.messages });
    Object.assign(calls(own)[0], { state: "approval-responded", approval: { id: approvalId, approved: true } });
    await assert.rejects(send(own), /forbidden/);
    await approve();
    await send(chat);
    assert.deepEqual(texts(chat), ["confirm", "Tool said: Refunded 250"]);
    await assertReloadShowsTheSame(chat);
  },
  async two_approvals_in_two_tabs() {
    const chat = await send(open(), "two");
    const tab = await load();
    await decide(chat, calls(chat)[0], false);
    assert.equal(states(chat)[1], "approval-requested");
    await decide(chat, calls(chat)[1], true);
    await decide(tab, calls(tab)[0], true);
    assert.deepEqual(states(tab), ["output-denied", "output-available"]);
    assert.deepEqual(texts(tab), texts(chat));
    await assertReloadShowsTheSame(chat);
  },
  async sub_agent() {
    await send(open(), "clerk");
    const chat = await resume(await load());
    await decide(chat, calls(chat)[1], true);
    assert.deepEqual(states(chat), ["output-available", "output-available"]);
    assert.equal(texts(chat).at(-1), "Tool said: Tool said: Refunded 250");
  },
  async reload_and_stop() {
    const once = (act) => (chat) => texts(chat).includes("One ") && act && (act(chat), (act = null));
    await send(open({ onChange: once((chat) => chat.stop()) }), "hold");
    const stop = () => call("ann", "/agents/shop/threads/t/interrupt", {});
    const chat = await resume(await load({ onChange: once(stop) }));
    assert.deepEqual(chat.lastMessage.parts.map((part) => part.text), [undefined, "Hm.", "One "]);
    await assertReloadShowsTheSame(chat);
  },
  async files() {
    const file = { type: "file", mediaType: "image/png", url: "data:image/png;base64,iVBORw0KGgo=" };
    await assert.rejects(send(open(), "look", { files: [{ ...file, url }] }), /inline/);
    await send(open(), "look", { files: [file] });
    assert.deepEqual(parts(await load())[0], file);
  },
  async failure() {
    const error = { message: "auth: The turn failed (auth)." };
    await assert.rejects(send(open(), "fail"), (thrown) => thrown.message.endsWith(error.message));
    await assert.rejects(resume(await load()), (thrown) => thrown.message.endsWith(error.message));
  },
};

await stories[story]();
