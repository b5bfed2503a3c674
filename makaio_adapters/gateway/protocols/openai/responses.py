"""Conversations and Responses. A conversation is a thread, and a response is one run of it.

OpenAI's clients fetch a response again by its id, but the gateway stores nothing, and one turn can
span several responses: one up to an approval request, and one after its answer. So the id names the
thread, the message, and the offset in the history where the response began. Fetching it replays
the stored turn from that offset.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

import makaio_contracts as c
from makaio_adapters.client.follow import updates as u
from makaio_adapters.client.follow.history import answered_in, calls_in
from makaio_adapters.client.follow.replay import replay, turns_of
from makaio_adapters.client.reply import answerable
from makaio_adapters.ids import new_id, now
from makaio_contracts.base import Json

from ...errors import HttpError, invalid
from ...http.context import Context
from ...http.sse import EventStream, frame, frames_of
from ...threads.actions import Action
from ...threads.follow import follow_thread
from ...threads.thread import Thread
from .answered import Place, place_answered
from .dialogue import Dialogue
from .messages import Body
from .references import action_of, with_stored_items, with_waiting_thread
from .response import KnownCalls, Response
from .response_id import ResponseId, parse_id, unknown_response
from .response_request import ConversationRef, ResponseRequest
from .retries import Attempt, Attempts
from .task import is_task, run_task
from .waiting import run_to_end


class NewConversation(Body, frozen=True):
    """`items` are read only to refuse them."""

    items: list[Json] | None = None


class GetQuery(Body, frozen=True):
    """`stream` is read only to refuse it."""

    stream: bool = False


async def create_conversation(ctx: Context, body: NewConversation) -> Json:
    """A new thread's id. The thread is created by its first message."""
    ctx.require("user")
    if body.items:
        raise invalid("A conversation starts empty. Send each message with a response.")
    created_at = now() // 1000
    return {
        "id": new_id("conv"),
        "object": "conversation",
        "created_at": created_at,
        "metadata": {},
    }


async def create_response(ctx: Context, body: ResponseRequest) -> EventStream | Json:
    """Send a message, or answer parked calls."""
    if is_task(ctx):
        return await _task(ctx, body)
    body = await with_waiting_thread(ctx, body)
    previous = parse_id(body.previous_response_id) if body.previous_response_id else None
    attempt = await _attempts_at(ctx, body, previous).choose()
    action, calls, offset = await _plan(attempt, body, previous)
    writer = _ResponseWriter(attempt.thread, calls, offset, background=bool(body.background))
    events = writer.events(attempt.guarded(action), previous_response_id=body.previous_response_id)
    if body.stream:
        return EventStream(ctx, frames_of(events, _frame), failure=writer.error_frame)
    if body.background:
        async with aclosing(events):
            await anext(events)
    else:
        await run_to_end(ctx, events)
    whole, failure = writer.response.whole(), writer.response.failure
    # An HTTP error has no room for the calls that ran, so a response with output is `failed`.
    if failure and failure.status < 500 and not whole["output"]:
        raise failure
    return whole


async def _plan(
    attempt: Attempt, body: ResponseRequest, previous: ResponseId | None
) -> tuple[Action, KnownCalls, int]:
    """What to do, what is known of the calls, and the offset at which the response begins."""
    thread, before = attempt.thread, await attempt.thread.snapshot()
    if attempt.joined and await thread.knows(attempt.message_id):
        # The input is not read again, since it means something else to a thread that has messages.
        return Action(rejoin=attempt.message_id), _calls_before(Action(), before), 0
    action = await action_of(thread, body, before)
    if previous and not attempt.joined:
        await _check_latest(thread, previous, before)
    calls, offset = _calls_before(action, before), 0 if attempt.joined else before.total
    if action.message:
        message = replace(action.message, id=attempt.message_id)
        return replace(action, message=message, rejoin=message.id), calls, offset
    if calls.approval_ids or calls.answered_by_client:
        return action, calls, offset
    # The calls were answered before, so show what came of that.
    if (place := await place_answered(thread, [*action.answers, *action.results])) is None:
        if not before.total or action.results.keys() - calls.args.keys():
            raise HttpError(404, "unknown_approval", "This conversation has no such call.")
        place = Place(previous.message, previous.offset) if previous else Place(None, 0)
    return replace(action, rejoin=place.message_id), calls, place.offset


async def _task(ctx: Context, body: ResponseRequest) -> EventStream | Json:
    """Nothing is stored, so the response's id leads nowhere."""
    if not body.model or body.conversation or body.previous_response_id or body.background:
        raise invalid("A task needs a model. It has no conversation, and is not in the background.")
    agent = ctx.agent(body.model)
    ctx.require("user")
    dialogue = Dialogue.of(await with_stored_items(ctx, body.items), body.instructions)
    id = new_id("task")
    response = Response(ResponseId(agent.name, id, id, 0, now()), KnownCalls())

    async def events() -> AsyncGenerator[Json, None]:
        async with aclosing(run_task(ctx, agent, dialogue)) as steps:
            async for step in steps:
                encoded = (
                    response.encode(step) if isinstance(step, u.Began) else response.answer(step)
                )
                for event in encoded:
                    yield event

    if body.stream:
        frames = frames_of(events(), _frame)
        return EventStream(ctx, frames, failure=lambda error: _frame(response.error_event(error)))
    await run_to_end(ctx, events())
    return response.whole()


async def get_response(ctx: Context, query: GetQuery) -> Json:
    """The response's turn as it is now."""
    if query.stream:
        # `starting_after` needs the numbers that the deltas had, and deltas are not stored.
        raise invalid("A response cannot be streamed again. Poll it without `stream`.")
    return await _stored(*await _named_in_path(ctx))


async def cancel_response(ctx: Context) -> Json:
    """Interrupt the response's turn, unless it has ended."""
    thread, id = await _named_in_path(ctx)
    with ctx.stream() as until_closed, until_closed:
        await thread.interrupt(id.message)
        await thread.settled(await thread.client.last_try(id.message))
    return await _stored(thread, id)


class _ResponseWriter:
    """Makes a new response. `response` is set at the first event, as its id needs the message's."""

    response: Response

    def __init__(self, thread: Thread, calls: KnownCalls, offset: int, *, background: bool) -> None:
        self._thread, self._calls, self._offset = thread, calls, offset
        self._background = background

    async def events(self, action: Action, **fields: object) -> AsyncGenerator[Json, None]:
        thread = self._thread
        async with aclosing(follow_thread(thread, action)) as updates:
            async for update in updates:
                if isinstance(update, u.Began):
                    # A client must not retry an answer to a call, any more than a message.
                    thread.ctx.accepted = True
                    message_id = update.message_id or ""
                    id = ResponseId(thread.agent.name, thread.id, message_id, self._offset, now())
                    self.response = Response(id, self._calls, background=self._background, **fields)
                for event in await _encode(thread, self.response, update):
                    yield event

    def error_frame(self, error: HttpError) -> bytes:
        return _frame(self.response.error_event(error))


def _frame(event: Json) -> bytes:
    return frame(event, event["type"])


async def _stored(thread: Thread, id: ResponseId) -> Json:
    response, last_try = Response(id, KnownCalls()), await thread.client.last_try(id.message)
    done = (await thread.client.result(last_try)).result
    async with aclosing(follow_thread(thread, Action(rejoin=id.message))) as updates:
        async for update in updates:
            await _encode(thread, response, update)
            match update:
                case u.Snapshot(history) if done and done.outcome == "completed":
                    if all(turn.message.id != id.message for turn in turns_of(history)):
                        raise unknown_response()  # It was rewound.
                case u.Snapshot(history) if not done and history.status != "paused":
                    break
                case u.Paused(approvals):
                    response.warn_of_unknown(approvals)
                    break
                case u.Finished(interrupted=True):
                    return response.whole() | {"status": "cancelled"}
    return response.whole()


async def _encode(thread: Thread, response: Response, update: u.Update) -> list[Json]:
    """The events for an update. A snapshot is replayed, from the response's offset in its turn."""
    if not isinstance(update, u.Snapshot):
        return list(response.encode(update))
    turn = list(replay(update.history, response.id.message))
    if any(isinstance(each, u.CallResult) for each in turn):
        for each in (await thread.audit()).decisions:
            if each.approval_id and each.by == thread.owner.subject:
                response.calls.approval_ids[each.tool_call_id] = each.approval_id
                if each.action == "result":
                    response.calls.answered_by_client.add(each.tool_call_id)
    earlier = update.history.messages[: response.id.offset]
    shown = {message.id for message in earlier} | answered_in(earlier)
    return [event for each in turn if _source(each) not in shown for event in response.encode(each)]


def _source(update: u.Content) -> str:
    """The entry or the result that an update shows. A call shows nothing until it ends."""
    if isinstance(update, u.CallStart):
        return ""
    return update.call_id if isinstance(update, u.CallResult) else update.entry_id


def _attempts_at(ctx: Context, body: ResponseRequest, previous: ResponseId | None) -> Attempts:
    given = body.conversation
    thread_id = given.id if isinstance(given, ConversationRef) else given
    if previous:
        if body.model not in (None, previous.agent) or thread_id not in (None, previous.thread):
            raise invalid("The previous response is of another model or conversation.")
        return Attempts(ctx, ctx.agent(previous.agent), "conv", previous.thread)
    if body.model is None:
        raise invalid("Give an agent's name as the model.")
    return Attempts(ctx, ctx.agent(body.model), "conv", thread_id)


async def _named_in_path(ctx: Context) -> tuple[Thread, ResponseId]:
    id = parse_id(ctx.request.path_params["response"])
    thread = await Thread.open(ctx, ctx.agent(id.agent), id.thread)
    if not await thread.knows(id.message):
        raise unknown_response()
    return thread, id


async def _check_latest(thread: Thread, previous: ResponseId, history: c.History) -> None:
    """Refuse a previous response that a later user's message has followed.

    A background call's outcome or a timed message does not count: the client has no id for it.
    """
    for turn in reversed(turns_of(history)):
        if turn.message.id == previous.message:
            return
        if not (turn.message.kind or turn.message.due_at):
            break
    if not await thread.knows(previous.message):
        raise unknown_response()
    why = "That response is not the conversation's latest. Follow the latest, or the conversation."
    raise HttpError(409, "not_latest_response", why)


def _calls_before(action: Action, history: c.History) -> KnownCalls:
    """The history's calls, and which parked ones the action answers."""
    calls = KnownCalls({call_id: call.args for call_id, call in calls_in(history.messages).items()})
    for each in answerable(history.approvals):
        if each.approval_id in action.answers:
            calls.approval_ids[each.tool_call_id] = each.approval_id
        elif each.kind == "external" and each.tool_call_id in action.results:
            calls.answered_by_client.add(each.tool_call_id)
    return calls
