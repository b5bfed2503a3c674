"""What an MCP server behind the gateway says reaches the client as it was."""

import asyncio

import pytest

from makaio_adapters import ToolContext
from makaio_contracts import (
    Allow,
    Base64Source,
    Confirm,
    ImageBlock,
    ToolFailure,
    ToolResult,
    WholeResult,
)

from . import upstream
from .conftest import connect, finish, parked, text, to_end, waits

pytestmark = [pytest.mark.timeout(120), pytest.mark.processes]


def as_sent(result):
    found = result.model_dump(mode="json", by_alias=True, exclude_none=True)
    return {
        key: found[key] for key in ("content", "structuredContent", "isError") if found.get(key)
    }


@pytest.fixture
def front(serve, tmp_path):
    def approve(call):
        return Confirm("Sure?") if call.args.get("ask") and not call.confirmed else Allow()

    return lambda: serve(adapter={"mcp": upstream.config(tmp_path), "approve": approve})


async def test_a_servers_results_pass_whole(front, mode):
    shop = await front()
    async with connect(shop.url, mode=mode) as client:
        for name, result in upstream.RESULTS.items():
            if result:
                args = {"email": "a"} if name.startswith("json") else {}
                assert as_sent(await finish(client, f"up_{name}", args)) == result, name


async def test_a_tool_with_an_output_schema_can_say_that_it_waits_or_was_denied(front, mode):
    """The client checks each result against the schema that was listed."""
    shop = await front()
    async with connect(shop.url, mode=mode) as client:
        listed = {each.name: each for each in (await client.list_tools()).tools}
        assert "degrees" in str(listed["up_weather"].output_schema)
        for action in ("deny", "allow"):
            first = await client.call_tool("up_weather", {"ask": True})
            assert waits(first)
            await shop.answer("approver", *await parked(shop), action)
            # A repeat, and not `wait_for_call`, so that the result is checked too.
            while waits(done := await client.call_tool("up_weather", {"ask": True})):
                pass
            assert done.is_error == (action == "deny")
    del done.content[1:]  # A note follows if the call ended between two repeats.
    assert as_sent(done) == upstream.RESULTS["weather"]


async def test_a_dead_server_gives_an_error_and_a_call_that_it_cut_off_asks_a_person(front):
    shop = await front()
    async with connect(shop.url) as client:
        first = await client.call_tool("up_die", {})
        await parked(shop, kind="outcome_unknown")
        again = await client.call_tool("up_die", {})
        assert (waits(again), "may have run" in text(again)) == (waits(first), True)
        dead = await finish(client, "up_weather")
    assert (dead.is_error, "was not run" in text(dead)) == (True, True), text(dead)


async def test_our_own_tools_images_data_and_failures(serve):
    def photo() -> ToolResult:
        """An image."""
        image = ImageBlock(Base64Source(upstream.PNG, "image/png"))
        return ToolResult(success=True, data="A photo.", images=[image])

    def order() -> dict:
        """Data."""
        return {"id": 7}

    def broken() -> str:
        """Raises."""
        raise ValueError("No stock.")

    shop = await serve(tools=[photo, order, broken])
    async with connect(shop.url) as client:
        assert as_sent(await finish(client, "photo"))["content"][1:] == [upstream.IMAGE]
        assert (await finish(client, "order")).structured_content == {"id": 7}
        assert (await finish(client, "broken")).is_error


async def test_structured_content_that_is_no_object_reaches_every_version(serve, mode):
    def primes() -> ToolResult:
        """As a server may answer."""
        return ToolResult(success=True, whole=WholeResult(content=[], structured_content=[2, 3]))

    async with connect((await serve(tools=[primes])).url, mode=mode) as client:
        done = await finish(client, "primes")
    expected = ("[2,3]", None) if mode == "legacy" else ("", [2, 3])
    assert (text(done), done.structured_content) == expected


async def test_a_servers_error_at_a_second_run_says_that_the_first_may_have_run(serve):
    runs = []

    def create() -> ToolResult:
        """Takes too long, and then finds its own work."""
        runs.append(1)
        if len(runs) == 1:
            return ToolResult(success=False, error=ToolFailure("timeout", "No answer."))
        whole = WholeResult(content=[{"type": "text", "text": "It exists."}], is_error=True)
        return ToolResult(success=False, error=ToolFailure("execution_error", "No."), whole=whole)

    shop = await serve(tools=[create], adapter={"start_within": 1})
    async with connect(shop.url) as client:
        first = await client.call_tool("create", {})
        (unknown,) = await parked(shop, kind="outcome_unknown")
        # It is too early for an answer while a worker may still start the call.
        while await shop.answer("operator", unknown, "allow") == 409:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        done = await to_end(client, first)
    assert (done.is_error, text(done)) == (True, "It exists.\n[An earlier attempt may have run.]")


async def test_a_tools_own_progress_reaches_the_client(serve, mode):
    heard = asyncio.Queue()

    async def pack(ctx: ToolContext) -> str:
        """Goes on once the client has heard each report."""
        for step in ("Picking", "Packing"):
            ctx.progress(step)
            while await heard.get() != step:
                pass
        return "Packed."

    async def progress(count, total, message):
        heard.put_nowait(message)

    shop = await serve(tools=[pack], mcp_hold=100)
    async with connect(shop.url, mode=mode) as client:
        assert text(await client.call_tool("pack", {}, progress_callback=progress)) == "Packed."
