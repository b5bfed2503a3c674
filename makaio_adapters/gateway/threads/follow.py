"""Follows a thread's turn for one caller.

This wraps `client.follow`, and adds what depends on the caller: their action, which parked calls
are put to them, and what they may read. One request's updates are called a run, as in AG-UI.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial

import makaio_contracts as c
from makaio_adapters.client.follow import updates as u
from makaio_adapters.client.follow.follower import Reader, follow

from ..access.permissions import callers_calls
from .actions import Action, act
from .thread import Thread

_ADVICE = {
    "closed": "The gateway is stopping. Reconnect.",
    "gap": "Part of the answer was lost. Load the thread again.",
}


async def follow_thread(
    thread: Thread, action: Action, *, snapshots: bool = False, answers: bool = True
) -> AsyncGenerator[u.Update, None]:
    """Carry out the action, and yield the updates of `follow`, as the caller may see them.

    A refusal is raised before `Began`. Without `answers`, no pause ends the run as `Parked`.
    """
    ctx = thread.ctx
    own_calls = partial(callers_calls, ctx.caller, thread.agent.served) if answers else None
    reader = Reader(
        snapshots=snapshots, own_calls=own_calls, pause_timeout=ctx.limits.pause_timeout
    )
    async with aclosing(follow(thread.client, reader, partial(act, thread, action))) as updates:
        async for update in updates:
            if isinstance(update, u.Snapshot):
                update = u.Snapshot(thread.view.of(update.history))
            elif isinstance(update, u.Failed):
                update = _redacted_failure(thread, update)
            elif isinstance(update, u.Finished) and update.result:
                update = u.Finished(thread.view.of(update.result), update.interrupted)
            yield update


def _redacted_failure(thread: Thread, failed: u.Failed) -> u.Failed:
    if isinstance(failed.cause, c.Complete):
        cause = thread.view.of(failed.cause)
        return u.Failed(failed.code, cause.error or failed.message, cause)
    if failed.cause is None:
        return u.Failed(failed.code, _ADVICE[failed.code])
    refusal = thread.ctx.refusal(failed.cause)
    return u.Failed(refusal.code, refusal.message)
