"""Runs a request that is not streamed, within the limits of a stream."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

import anyio

from makaio_adapters.bus.tasks import background

from ..context import Context
from ..errors import HttpError


async def run_to_end(ctx: Context, run: AsyncGenerator[object, None]) -> None:
    """Exhaust `run`. It is closed if the caller leaves, the token expires or the gateway stops."""

    async def notice_disconnect() -> None:
        while (await ctx.request.receive())["type"] != "http.disconnect":
            pass
        waiting.cancel()

    with ctx.activity.stream(ctx.caller.subject) as waiting:
        async with aclosing(run):
            # The request acts before its first item, and a disconnect must not cut that short.
            await anext(run)
            if ctx.caller.expires_at is not None:
                waiting.deadline = anyio.current_time() + ctx.caller.expires_at - time.time()
            async with background(notice_disconnect):
                with waiting:
                    async for _ in run:
                        pass
                    return
    if ctx.activity.draining:
        raise HttpError(503, "gateway_closing", "The gateway stopped before the answer's end.")
    raise HttpError(401, "unauthorized", "The token expired before the answer's end.")
