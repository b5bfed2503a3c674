"""Signing in, and losing the token, a reply or the server."""

import asyncio
import re
import socket

from playwright.async_api import expect

from makaio_adapters.testing import Answer, Hold, ScriptedModel
from tests.gateway.test_serve import serving

from .conftest import shared_loop

pytestmark = shared_loop


async def test_signing_in_and_out_and_a_token_that_ends(site, open_tab):
    tab = await open_tab(site.url)
    tab.expect_refusals("401")
    token = tab.page.get_by_label("Token")
    await token.fill("wrong")
    await token.press("Enter")
    await tab.sees("The server does not accept this token.")
    await expect(token).to_have_value("wrong")
    await tab.check_access()
    await token.fill("ann")
    # The inbox loads last, and must not be the first to meet the revoked token.
    async with tab.page.expect_response("**/approvals/events?*"):
        await token.press("Enter")
    await expect(tab.page.locator(".top-bar a")).to_have_text(["Chat", "Approvals"])

    await tab.sees("A new thread")
    await tab.sees("You have no threads")
    site.revoked.add("ann")
    await tab.box.fill("Do not lose me")
    await tab.box.press("Enter")
    await tab.sees("It may be mistyped or have expired.")
    site.revoked.clear()
    await tab.click("Sign in")
    await expect(tab.box).to_have_value("Do not lose me")

    for fragment, text in [
        ("/sessions", "It needs a token with the role operator."),
        ("/nowhere", "There is no such page"),
        ("/chat/nobody", "There is no such agent"),
        ("token=outsider", "You have no agents"),
    ]:
        await tab.go(fragment)
        await tab.sees(text)
    await tab.click("Sign out")
    await expect(token).to_have_value("")
    assert await tab.page.evaluate("sessionStorage.length + localStorage.length") == 0


async def test_a_message_whose_reply_is_lost_runs_once(site, open_tab):
    tab = await open_tab(site.url, "ann")
    await tab.lose_reply("**/messages")
    await tab.box.fill("Once")
    await tab.box.press("Enter")
    await tab.sees("The server cannot be reached. Check your connection, and try again.")
    await tab.box.press("Enter")
    await expect(tab.box).to_have_value("")
    # Markdown that could not be fetched is asked for again.
    await tab.sees("Echo: Once")
    await tab.page.route("**/markdown", lambda route: route.abort(), times=2)
    await tab.send("*Next*")
    await expect(tab.log.locator("em")).to_have_text("Next")
    assert [request.text for request in site.model.requests] == ["Once", "*Next*"]


async def test_a_hidden_tab_holds_no_stream_and_catches_up(site, open_tab):
    tab = await open_tab(site.url, "ann", "/approvals")
    await tab.sees("Nothing is waiting.")
    await tab.go("/chat/shop/t")
    await tab.ask("One", "Echo: One")
    closed = asyncio.Queue()
    tab.page.on("requestfailed", lambda request: closed.put_nowait(request.url))
    await tab.set_hidden(True)
    paths = {re.search(r"\w+/events", await closed.get())[0] for _ in range(2)}
    assert paths == {"t/events", "approvals/events"}
    await site.ask("ann", "Two")
    await tab.set_hidden(False)
    await tab.sees("Echo: Two")
    await tab.does_not_see("Reconnecting")

    await site.http.delete("agents/shop/threads/t", headers={"Authorization": "Bearer ann"})
    await tab.sees("A new thread with shop")
    await expect(tab.rows).to_have_count(0)


async def test_the_server_is_killed_in_mid_answer_and_started_again(open_tab, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    steps = Answer("A first try", Hold()), "A second try.", "Still here."
    async with ScriptedModel(*steps) as model:
        flags = ["--http", str(port), "--model", "m", "--base-url", model.url]
        flags += ["--store", f"sqlite:///{tmp_path}/s.db", "--set", "lease_seconds=1"]
        async with serving(tmp_path, *flags, MAKAIO_HTTP_TOKEN="secret") as (_, process):
            tab = await open_tab(f"http://127.0.0.1:{port}/", "secret")
            # A gateway answers 503 while it stops.
            tab.expect_refusals("net::ERR_|503")
            await tab.send("Hello")
            await tab.sees("A first try")
            process.kill()
        await tab.sees("The server cannot be reached. Reconnecting")
        await tab.check_access()
        await tab.box.fill("Are you there?")
        await tab.box.press("Enter")
        await tab.sees("Check your connection, and try again.")

        async with serving(tmp_path, *flags, MAKAIO_HTTP_TOKEN="secret"):
            await tab.sees("A second try.")
            await tab.does_not_see("A first try")
            await tab.does_not_see("Reconnecting")
            await tab.does_not_see("Check your connection")
            await tab.box.press("Enter")
            await tab.sees("Still here.")
            assert model.requests[-1].text == "Are you there?"
