"""Chat Completions. It has no threads, so each request is a session of one turn."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

import anyio

import makaio_contracts as c
from makaio_adapters.bus import BusError
from makaio_adapters.client.follow.updates import Failed, Finished
from makaio_adapters.client.retry import request_with_retry
from makaio_adapters.log import logger
from makaio_contracts.base import Json

from ...errors import NO_THREAD
from ...http.context import Context
from ...http.sse import DONE, EventStream, frame
from ...served import ConnectedAgent
from ...threads.actions import Action
from ...threads.follow import follow_thread
from ...threads.message import NewMessage
from .completion import Completion
from .dialogue import Dialogue
from .idempotency import remember_calls, window_end
from .messages import Body
from .retries import Attempt, Attempts, first_request_gone
from .task import is_task, run_task
from .waiting import run_to_end

_CLEAN_UP_SECONDS = 10


class StreamOptions(Body, frozen=True):
    """What a stream has besides the answer."""

    include_usage: bool | None = None


class ChatRequest(Body, frozen=True):
    """The client's tools and settings are left unread."""

    model: str
    messages: list[Json]
    stream: bool | None = None
    stream_options: StreamOptions | None = None


async def create_completion(ctx: Context, body: ChatRequest) -> EventStream | Json:
    """Answer the last message, given the earlier ones."""
    agent = ctx.agent(body.model)
    ctx.require("user")
    dialogue = Dialogue.of(body.messages)
    completion = Completion(agent.name)
    if is_task(ctx):
        chunks = _task(ctx, agent, dialogue, completion)
    else:
        message = dialogue.new_message(agent.served)
        chunks = _answer(Attempts(ctx, agent, "chat"), message, completion)
    if body.stream:
        return EventStream(ctx, _frames(chunks, completion, body.stream_options or StreamOptions()))
    await run_to_end(ctx, chunks)
    return completion.whole()


async def _frames(
    chunks: AsyncGenerator[Json, None], completion: Completion, options: StreamOptions
) -> AsyncGenerator[bytes, None]:
    async with aclosing(chunks):
        async for chunk in chunks:
            yield frame(chunk)
    if options.include_usage:
        yield frame(completion.usage_chunk())
    yield DONE


async def _answer(
    attempts: Attempts, message: NewMessage, completion: Completion
) -> AsyncGenerator[Json, None]:
    """Join an earlier attempt at this request, or run it.

    A client's timeout is a disconnect, which stops its turn. Whether the retry may then run anew
    is known once that turn's session is deleted, from what is left of it.
    """
    attempt = await attempts.choose()
    if attempt.joined:
        try:
            async with aclosing(_turn(attempt, message, completion)) as chunks:
                async for chunk in chunks:
                    yield chunk
            return
        except _Stopped:
            attempt = await attempts.choose()
        if attempt.joined:
            raise first_request_gone()
        for chunk in completion.start_again():
            yield chunk
    async with aclosing(_turn(attempt, message, completion)) as chunks:
        async for chunk in chunks:
            yield chunk


class _Stopped(Exception):
    """The turn that a retry has joined was stopped or deleted."""


async def _turn(
    attempt: Attempt, message: NewMessage, completion: Completion
) -> AsyncGenerator[Json, None]:
    thread, message_id = attempt.thread, attempt.message_id
    action = attempt.guarded(Action(message=replace(message, id=message_id), rejoin=message_id))
    thread.ctx.accepted |= attempt.joined
    try:
        if attempt.stopped:
            raise _Stopped
        async with aclosing(follow_thread(thread, action, answers=False)) as updates:
            async for update in updates:
                match update:
                    case Finished(interrupted=True) | Failed("unknown_thread") if attempt.joined:
                        raise _Stopped
                for chunk in completion.encode(update, owns_turn=attempt.owns_turn):
                    yield chunk
    except BusError as error:
        if attempt.joined and error.code in NO_THREAD:
            raise _Stopped from None
        raise
    finally:
        if thread.ctx.accepted:
            with anyio.move_on_after(_CLEAN_UP_SECONDS, shield=True):
                await _clean_up(attempt)


async def _clean_up(attempt: Attempt) -> None:
    """Stop the turn if this request started it. Of its session, keep only the audit."""
    thread, message_id = attempt.thread, attempt.message_id
    # A background call, or one whose outcome is unknown, must first be answered.
    terms: Json = {"keepAudit": True, "whenSettled": True}
    try:
        known = await thread.knows(message_id)
        if not (attempt.owns_turn or (known and known.result)):
            # The first request may still be waiting. It deletes the chat sooner, unless it is dead.
            terms["notBefore"] = window_end()
        elif known:
            await thread.client.interrupt(message_id)
            await thread.settled(message_id)
            await remember_calls(thread)
        await request_with_retry(thread.agent.bus, c.DeleteSession, thread.ids | terms)
    except BusError as error:
        if error.code not in NO_THREAD:
            logger(session_id=thread.session_id, code=error.code).warning("A chat was not removed")


async def _task(
    ctx: Context, agent: ConnectedAgent, dialogue: Dialogue, completion: Completion
) -> AsyncGenerator[Json, None]:
    async with aclosing(run_task(ctx, agent, dialogue)) as steps:
        async for step in steps:
            if isinstance(step, c.Inference):
                yield completion.write("text", step.text)
                yield completion.finish(step.usage)
            else:
                yield next(completion.encode(step))
