"""The Chat screen says what came of each turn, call and answer, live and after a reload."""

from playwright.async_api import expect

from makaio_adapters import Hooks, Reject
from makaio_adapters.testing import Fail, Raw
from makaio_adapters.testing.dialect import sse
from makaio_contracts import Deny
from tests.provider import items, message

from .conftest import shared_loop
from .shop import PIXEL

pytestmark = shared_loop
PHONE = {"viewport": {"width": 360, "height": 640}}


async def live_and_reloaded(tab):
    yield
    await tab.page.reload()
    yield


async def allow_with(tab, arguments):
    await tab.click("Edit")
    await tab.page.get_by_label("Arguments, as JSON").filter(visible=True).fill(arguments)
    await tab.click("Allow with these")


async def test_a_card_shows_the_arguments_that_ran(start, open_tab):
    site = await start(self_approve=True)
    tab = await open_tab(site.url, "ann")
    await tab.send('call refund {"how": "confirm", "amount": 120}')
    await allow_with(tab, '{"how": "confirm", "amount": 12}')
    await tab.sees("] Refunded 12")
    card = tab.log.locator(".call")
    async for _ in live_and_reloaded(tab):
        await expect(card.locator("summary")).to_have_text('refundhow: "confirm", amount: 12Done')
        await tab.sees("Answered by you, with changed arguments (amount: 12).")
        await card.locator("summary").click()
        await expect(card.locator("h3")).to_have_text(
            ["Arguments", "The model had asked for", "Result"]
        )
        await expect(card.locator("dd")).to_have_text(['"confirm"', "12", '"confirm"', "120"])
    await tab.check_access()
    assert site.shop.paid == [12]


async def test_a_stopped_or_cut_answer_stays_marked(site, open_tab):
    tab = await open_tab(site.url, "ann")
    await tab.send("hold")
    await tab.sees("Then two")
    await tab.click("Stop")
    await tab.ask("long", "It goes on and")
    await tab.ask("Next", "Echo: Next")
    cut = "The answer was cut at the model's length limit."
    async for _ in live_and_reloaded(tab):
        await expect(tab.log.locator("> *")).to_contain_text(
            ["hold", "Then two", "Stopped", "long", "It goes on and", cut, "Next", "Echo: Next"]
        )


async def test_a_call_that_may_have_run_has_an_unknown_outcome(start, open_tab):
    site = await start(adapter={"start_within": 0.2})
    tab = await open_tab(site.url, "ann", "/chat/shop/t")
    badges = tab.page.locator(".call .badge")
    await tab.send('call ship {"order": 7}')
    await tab.sees("Waiting for an operator")
    operator = await open_tab(site.url, "ops", "/approvals")
    await operator.rows.click()
    await operator.click("Leave it")
    await operator.click("Leave it")
    await tab.sees("The tool said:")
    await tab.send("call track {}")
    await expect(badges.last).to_have_text("Running")
    await tab.click("Stop")
    await tab.sees("Stopped")
    async for _ in live_and_reloaded(tab):
        await expect(badges).to_have_text(["Outcome unknown"] * 2)

    # An edit takes the call's message out, and the call still waits for an operator.
    await tab.click("Edit this message")
    await tab.send("Never mind")
    await tab.sees("Echo: Never mind")
    async for _ in live_and_reloaded(tab):
        await expect(badges).to_have_text(["Outcome unknown"] * 2)
        await expect(tab.log.locator(".call")).to_have_count(1)


async def test_a_card_says_what_came_of_an_answer(start, open_tab):
    site = await start(self_approve=True)
    site.shop.decisions["never"] = Deny("Not this way.")
    tab = await open_tab(site.url, "ann")
    card = tab.log.locator(".call").last
    await tab.send("confirm")
    await allow_with(tab, '{"how": "never", "amount": 1}')
    await expect(card.locator(".outcome")).to_contain_text("Not this way.")
    await expect(card.locator(".badge")).to_have_text("Denied")
    await tab.sees("Denied by the agent's policy.")

    await tab.send("confirm")
    await allow_with(tab, '{"how": "escalate", "amount": 9000}')
    await tab.sees("Waiting for an approver for finance.")
    await expect(card.locator("summary")).to_contain_text("amount: 9000Escalated")
    await tab.does_not_see("You allowed")
    assert site.shop.paid == []


async def test_whoever_loses_a_race_in_a_card_is_told(site, open_tab):
    approval = await site.park("ann", "confirm")
    tab = await open_tab(site.url, "ann", "/chat/shop/t")
    tab.expect_refusals("409|404")
    release = await tab.delay(f"**/approvals/{approval}?*")
    await tab.click("Deny")
    await site.post("max", f"approvals/{approval}", {"action": "allow"})
    await tab.sees("The tool said: Refunded 250")
    release.set()
    await expect(tab.log.locator(".outcome")).to_contain_text("allowed")
    await tab.sees("Answered by someone else.")
    await tab.does_not_see("You denied")


async def test_a_refused_edit_or_regenerate_keeps_its_text_and_reason(site, open_tab):
    tab = await open_tab(site.url, "ann")
    refused = tab.log.locator(".refused pre")
    await tab.ask("One", "Echo: One")
    site.shop.failures["One"] = Fail("invalid_request")
    await tab.click("Regenerate the answer")
    async for _ in live_and_reloaded(tab):
        await expect(refused).to_have_text("One")
        await tab.sees("The model cannot take it.")
    await tab.click("Edit this message")
    await tab.send("refuse")
    async for _ in live_and_reloaded(tab):
        await expect(refused).to_have_text("refuse")
        await tab.sees("The model cannot take it.")
    await tab.check_access()
    await tab.click("Try again")
    await expect(tab.log.locator("> *")).to_have_text(
        ["refuse", "Echo: refuse"], use_inner_text=True
    )


async def test_a_message_that_is_refused_while_on_another_screen(start, open_tab):
    hooks = Hooks(before_turn=lambda _, message: Reject("No!") if message.text == "rude" else None)
    site = await start(adapter={"hooks": hooks})
    await site.ask("ann", "One")
    tab = await open_tab(site.url, "ann", "/chat/shop/t")

    async def send_and_leave(text):
        release = await tab.delay("**/messages")
        await tab.box.fill(text)
        await tab.box.press("Enter")
        await tab.link("Approvals").click()
        await expect(tab.box).to_have_count(0)
        async with tab.page.expect_response("**/messages"):
            release.set()
        await tab.link("Chat").click()

    await send_and_leave("refuse")
    await tab.sees("The model cannot take it.")
    await tab.button("Edit this message").first.click()
    await send_and_leave("rude")
    async for _ in live_and_reloaded(tab):
        await tab.sees("No! Edit your message.")
        await expect(tab.log.locator(".refused pre")).to_have_text(["refuse", "rude"])
        await tab.sees("Echo: One")
        await expect(tab.box).to_have_value("")

    await site.park("ann", "confirm")
    tab.expect_refusals("409")
    await send_and_leave("Too early")
    await tab.sees("This thread waits for an answer to a call.")
    await expect(tab.box).to_have_value("Too early")


async def test_a_thread_whose_first_message_was_refused_can_be_deleted(site, open_tab):
    await site.post("ann", "threads/t/messages?wait=true", {"message": "refuse"})
    tab = await open_tab(site.url, "ann", "/chat/shop/t")
    await expect(tab.rows.locator("strong")).to_have_text("refuse")
    await tab.click("Delete this thread")
    await tab.sees("Delete “refuse”?")
    await tab.page.go_back()
    await expect(tab.page.get_by_role("dialog")).to_have_count(0)
    await tab.rows.click()
    await tab.click("Delete this thread")
    await tab.click("Delete")
    await tab.sees("You have no threads")


async def test_the_total_includes_a_sub_agent(start, open_tab):
    site = await start(self_approve=True)
    tab = await open_tab(site.url, "ann")
    await tab.send('call clerk {"task": "confirm"}')
    await tab.click("Allow")
    await tab.sees("The tool said: The tool said: Refunded 250")
    async for _ in live_and_reloaded(tab):
        await expect(tab.page.locator(".usage")).to_contain_text("4,800 tokens")


async def test_what_the_model_no_longer_sees_is_marked(site, open_tab):
    tab = await open_tab(site.url, "ann")
    await tab.attach(("dot.gif", "image/gif", PIXEL))
    await expect(tab.button("Remove attachment")).to_be_visible()
    await tab.ask("One", "Echo: One")
    site.shop.refuses_images = True
    await tab.ask("Two", "Echo: Two")
    withheld = "The provider refused the attachments in this message"
    async for _ in live_and_reloaded(tab):
        await expect(tab.log.locator("> *").nth(1)).to_contain_text(withheld)


async def test_a_summary_is_marked(start, open_tab):
    site = await start(adapter={"limits": {"compact_at_tokens": 3000}})
    tab = await open_tab(site.url, "ann")
    await tab.ask("One " + "word " * 1500, "Echo: One")
    await tab.ask("Two", "Echo: Two")
    summary = "The model is sent a summary in place of the messages above"
    async for _ in live_and_reloaded(tab):
        await expect(tab.log.locator("> *")).to_contain_text(
            ["One", "Echo: One", summary, "Two", "Echo: Two"]
        )


async def test_citations_hosted_tools_and_a_results_images(start, open_tab):
    site = await start(adapter={"api": "responses", "hosted_tools": [{"type": "web_search"}]})
    search = {"type": "web_search_call", "id": "ws_1", "action": {"query": "<b>sky</b>"}}
    notes = [
        {"type": "url_citation", "url": "https://example.invalid/sky", "title": "<img src=x>"},
        {"type": "url_citation", "url": "https://example.invalid/sky", "title": "<img src=x>"},
        {"type": "url_citation", "url": "javascript:alert(1)", "title": "A script"},
    ]
    site.shop.failures["search"] = Raw(*map(sse, items(search, message("Blue.", notes))))
    tab = await open_tab(site.url, "ann")
    await tab.ask("call photo {}", "The tool said:")
    await tab.ask("search", "Blue.")
    sources = tab.log.get_by_role("list", name="Sources")
    async for _ in live_and_reloaded(tab):
        await expect(tab.log.locator(".call summary").last).to_have_text(
            'web_searchaction: {"query":"<b>sky</b>"}Run by the provider'
        )
        await expect(sources.locator("li")).to_have_text(
            ["<img src=x> example.invalid", "A script"]
        )
        await expect(sources.locator("a")).to_have_attribute("href", "https://example.invalid/sky")
        # The image that is only an address is named, and not fetched.
        await expect(tab.log.locator("img")).to_have_js_property("naturalWidth", 1)
        await tab.sees("https://example.invalid/lamp.png")
    await tab.check_access()


async def test_a_table_on_a_phone_scrolls_and_breaks_no_number(site, open_tab):
    row = "| 1,234,567.89 " * 6
    await site.ask("ann", f"say {'| Amount ' * 6}|\n{'|--:' * 6}|\n{row}|")
    tab = await open_tab(site.url, "ann", "/chat/shop/t", **PHONE)
    await expect(tab.log.get_by_role("cell")).to_have_count(6)
    lines = """cells => cells.map((cell) => {
        const range = new Range();
        range.selectNodeContents(cell);
        return [range.getClientRects().length, cell.scrollWidth <= cell.clientWidth];
    })"""
    assert await tab.log.get_by_role("cell").evaluate_all(lines) == [[1, True]] * 6
    assert await tab.page.locator(".transcript").evaluate("each => each.scrollWidth") <= 360
    await tab.check_access()
