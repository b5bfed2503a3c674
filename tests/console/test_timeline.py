"""A session's timeline and audit say what happened, and stay up to date."""

import json
import re

import pytest
from playwright.async_api import expect

from makaio_adapters.testing import Answer, Fail

from .conftest import shared_loop

pytestmark = shared_loop
SESSION = "/sessions/shop/t?of=ann"
CLOSE = 'call close_account {"reason": "fun"}'


def span(tab, kind):
    """The rows of this kind."""
    return tab.page.locator(".span").filter(has=tab.page.locator(f"small:text-is('{kind}')"))


async def delete(site, who, query=""):
    headers = {"Authorization": f"Bearer {who}"}
    async with site.http.delete(f"agents/shop/threads/t{query}", headers=headers) as response:
        assert response.ok, await response.text()


async def refund(site):
    """Max allows Ann's refund, and her turn ends."""
    await site.post("max", f"approvals/{await site.park('ann', 'confirm')}", {"action": "allow"})
    await site.model.wait_for(2)
    await site.ask("ann", "Thanks")


async def test_a_call_that_needs_a_person_is_not_shown_as_allowed(site, open_tab):
    approval = await site.park("ann", CLOSE)
    tab = await open_tab(site.url, "ops", SESSION)
    await expect(span(tab, "Wait")).to_contain_text("Waits for an approver")
    await tab.does_not_see("Allowed")
    await site.post("max", f"approvals/{approval}", {"action": "deny", "message": "Keep it."})
    await expect(span(tab, "Wait")).to_contain_text("Denied by max (Keep it.)")
    await expect(span(tab, "Tool")).to_contain_text("Denied")
    await tab.does_not_see("Allowed")
    await tab.click("Audit")
    await tab.sees("Denied by max (Keep it.)")
    await tab.does_not_see("Allowed")


async def test_a_failed_call_has_its_reason(site, open_tab):
    await site.post("max", f"approvals/{await site.park('ann', CLOSE)}", {"action": "allow"})
    tab = await open_tab(site.url, "ops", SESSION)
    await expect(span(tab, "Tool")).to_contain_text(re.compile("Failed · .*closed for fun"))


async def test_a_call_that_was_left_or_stopped_has_an_unknown_outcome(start, open_tab):
    site = await start(adapter={"start_within": 0.2})
    approval = await site.park("ann", 'call ship {"order": 1}')
    tab = await open_tab(site.url, "ops", f"/approvals/{approval}")
    await tab.click("Leave it")
    await tab.click("Leave it")
    await tab.sees("Its outcome stays unknown")
    await tab.link("Open the thread").click()
    await expect(tab.page.locator(".turn .badge").first).to_have_text("completed")
    await expect(span(tab, "Tool").last).to_contain_text("Outcome unknown")
    for view in ("Timeline", "Messages", "Audit"):
        await tab.click(view)
        await tab.sees("Outcome unknown")
        await tab.does_not_see(re.compile("Denied|Failed"))

    await tab.click("Timeline")
    await site.post("ann", "threads/t/messages", {"message": "call track {}"})
    track = span(tab, "Tool").filter(has_text="track")
    await expect(track).to_contain_text("Running")
    await tab.click("Interrupt")
    await expect(track).to_contain_text("Outcome unknown")
    await tab.sees("Interrupted by ops")


async def test_a_sub_agents_tokens_and_approver_are_shown_live_and_exported(site, open_tab):
    await site.ask("ann", "Hello")
    tab = await open_tab(site.url, "ops", SESSION)
    await tab.sees("completed")
    paused = await site.ask("ann", 'call clerk {"task": "confirm"}')
    [inner] = paused["paused"]["approvals"][0]["waitingOn"]
    await expect(span(tab, "Wait").filter(has_text="refund")).to_contain_text("Sub-agent clerk")
    await site.post("max", f"approvals/{inner['approvalId']}", {"action": "allow"})
    latest = tab.page.locator(".turn").first
    await expect(latest.locator("header")).to_contain_text(re.compile("completed.*4,800 tokens"))
    await expect(span(tab, "Wait").filter(has_text="refund")).to_contain_text("Allowed by max")
    total = tab.page.locator(".sub-header .muted")
    await expect(total).to_contain_text("6,000 tokens")
    live = await total.inner_text()
    await tab.check_access()
    await tab.page.reload()
    await expect(total).to_have_text(live)

    async with tab.page.expect_download() as saved:
        await tab.click("Export")
    [clerk] = json.loads((await (await saved.value).path()).read_text())["subagents"]
    assert "max" in [each["audit"].get("by") for each in clerk["records"] if "audit" in each]


async def test_a_hanging_request_and_an_interrupted_retry_show_their_time(site, open_tab):
    await site.ask("ann", "Hello")
    tab = await open_tab(site.url, "ops", SESSION)
    latest = tab.page.locator(".turn").first
    await expect(latest).to_contain_text("completed")
    site.shop.failures["hang"] = Answer(site.shop.hold, "At last")
    await site.post("ann", "threads/t/messages", {"message": "hang"})
    await expect(latest.locator(".span:has([data-open])")).to_contain_text("No answer yet")
    await tab.click("Interrupt")
    await expect(latest.locator(".span:has(.bar)")).to_contain_text("cancelled")
    await expect(latest.locator("[data-open]")).to_have_count(0)

    site.shop.failures["busy"] = Fail("rate_limit", headers={"Retry-After": "100"})
    user = await open_tab(site.url, "ann", "/chat/shop/t")
    await user.sees("Echo: Hello")
    await user.send("busy")
    await user.sees(re.compile("[Tt]rying again"))
    await tab.click("Interrupt")
    await expect(latest.locator(".badge")).to_have_text("cancelled")
    await expect(span(tab, "Retry").locator(".took")).to_have_text(
        re.compile(r"ms|^\d\d?(\.\d)? s")
    )


async def test_a_summary_has_a_row(start, open_tab):
    site = await start(adapter={"limits": {"compact_at_tokens": 1000}})
    for number in range(6):
        await site.ask("ann", f"Hello {number} " + "and more " * 100)
    tab = await open_tab(site.url, "ops", SESSION)
    await expect(span(tab, "Summary").first).to_contain_text("1,000 tokens in")
    await expect(tab.page.locator("[data-failed]")).to_have_count(0)


async def test_a_session_that_is_deleted_elsewhere_is_gone_from_the_page(site, open_tab):
    await site.park("ann", "confirm")
    tab = await open_tab(site.url, "ops", SESSION)
    await tab.sees("Waits for an approver")
    tab.expect_refusals("404")
    await delete(site, "ops", "?owner=ann")
    await tab.sees("There is no such thread.")
    await expect(tab.page.locator(".turn")).to_have_count(0)
    await expect(tab.button("Export")).to_be_hidden()

    await site.ask("ann", "Back again")
    await expect(tab.page.locator(".turn h3")).to_have_text("Back again")
    await tab.sees("completed")
    await tab.does_not_see("There is no such thread.")


async def test_the_audit_of_a_thread_that_its_user_deleted(site, open_tab):
    await refund(site)
    tab = await open_tab(site.url, "ops", SESSION)
    await tab.sees("Thanks")
    tab.expect_refusals("404")
    await delete(site, "ann")
    for _ in ("live", "found in the list"):
        await tab.sees("Its user deleted this thread.")
        call = tab.page.locator(".audited-call")
        await expect(call).to_contain_text(re.compile("refundDone.*250.*Allowed by max"))
        await tab.does_not_see("Thanks")
        await tab.go("/sessions/shop?status=deleted")
        await tab.link("Thread t").click()
    await tab.sees("Allowed by max")
    await tab.check_access()
    async with tab.page.expect_download() as saved:
        await tab.click("Export")
    assert '"by": "max"' in (await (await saved.value).path()).read_text()

    await site.ask("ann", "Back again")
    await tab.click("Timeline")
    await tab.sees("completed")
    await tab.click("Audit")
    await tab.sees("Kept from a deleted conversation")


@pytest.mark.parametrize("address", [SESSION, "/sessions"])
async def test_errors_end_when_the_server_is_back(site, open_tab, address):
    await site.ask("ann", "Hello")
    tab = await open_tab(site.url, "ops", address)
    await expect(tab.rows).to_have_count(1)
    tab.expect_refusals("ERR_FAILED")
    await tab.page.route("**/ai/{agents,approvals}/**", lambda route: route.abort())
    # Hiding the tab ends its streams.
    await tab.set_hidden(True)
    await tab.set_hidden(False)
    await tab.sees("Reconnecting")
    if address == SESSION:
        await tab.click("Export")
    else:
        await tab.page.get_by_role("combobox", name="Status").select_option("idle")
    await tab.sees("Check your connection")
    await site.ask("bob", "Meanwhile")

    await tab.page.unroute_all()
    await tab.does_not_see("cannot be reached")
    await expect(tab.rows).to_have_count(2)
