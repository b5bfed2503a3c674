"""Runs a request that is not streamed, within the limits of a stream."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from makaio_adapters.bus.tasks import background

from ...http.context import Context


async def run_to_end(ctx: Context, run: AsyncGenerator[object, None]) -> None:
    """Exhaust `run`. It is closed if the caller leaves, the token expires or the gateway stops."""

    async def notice_disconnect() -> None:
        while (await ctx.request.receive())["type"] != "http.disconnect":
            pass
        waiting.cancel()

    with ctx.stream() as waiting:
        async with aclosing(run):
            # The request acts before its first item, and a disconnect must not cut that short.
            await anext(run)
            async with background(notice_disconnect):
                with waiting:
                    async for _ in run:
                        pass
                    return
    raise ctx.ended_early()
