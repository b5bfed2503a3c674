"""The form that answers a call: by keyboard, on a phone, and while the server is slow or away."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from makaio_contracts import Deny, Escalate

from .conftest import shared_loop

pytestmark = shared_loop
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True}


def posts_of(tab):
    posts = []
    tab.page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    return posts


async def hold_enter(tab):
    """Each `down` after the first is a repeat."""
    for _ in range(6):
        await tab.page.keyboard.down("Enter")
    await tab.page.keyboard.up("Enter")


@pytest.mark.parametrize("opener", ["Deny", "Edit"])
async def test_cancel_and_escape_return_the_focus_and_a_held_enter_sends_nothing(
    site, open_tab, opener
):
    tab = await open_tab(site.url, "max", f"/approvals/{await site.park('ann', 'confirm')}")
    posts, text = posts_of(tab), tab.page.get_by_role("textbox")
    await tab.button(opener).focus()
    await hold_enter(tab)
    await expect(text).to_be_focused()
    assert (typed := await text.input_value()) == typed.strip()

    await tab.button("Cancel").focus()
    await hold_enter(tab)
    await expect(tab.button("Allow")).to_be_visible()
    await expect(tab.button(opener)).to_be_focused()

    await tab.page.keyboard.press("Enter")
    await expect(text).to_be_focused()
    await tab.page.keyboard.press("Escape")
    await expect(text).to_have_count(0)
    await expect(tab.button(opener)).to_be_focused()
    assert posts == []


async def test_the_buttons_wait_while_an_answer_is_on_its_way(site, open_tab):
    tab = await open_tab(site.url, "max", f"/approvals/{await site.park('ann', 'confirm')}")
    held = asyncio.Queue()
    await tab.page.route("**/shop/approvals/*", held.put)
    tab.expect_refusals("ERR_FAILED")
    await tab.button("Allow").press("Enter")
    for name in ("Allow", "Edit", "Deny"):
        await expect(tab.button(name)).to_be_disabled()
    await (await held.get()).abort()
    await tab.sees("The server cannot be reached.")
    await expect(tab.button("Allow")).to_be_focused()

    await tab.page.keyboard.press("Enter")
    await (await held.get()).continue_()
    await expect(tab.page.locator(".outcome")).to_be_focused()
    await site.model.wait_for(2)
    assert site.shop.paid == [250]


async def test_enter_answers_a_question(site, open_tab):
    approval = await site.park("ann", 'call ask_user {"question": "Which lamp?"}')
    tab = await open_tab(site.url, "ann", f"/approvals/{approval}")
    await tab.page.get_by_label("Your answer").fill("The red")
    for key in ("Shift+Enter", "1", "Enter"):
        await tab.page.keyboard.press(key)
    assert (await site.model.wait_for(2)).results == ["The red\n1"]


async def test_a_row_has_the_kind_and_the_agent_and_the_tab_leads_back_to_the_rows(site, open_tab):
    await site.park("ann", "escalate")
    tab = await open_tab(site.url, "ops", "/approvals", **PHONE)
    await expect(tab.rows).to_have_text(
        'refundEscalatedannshopexpires in 7 dayshow: "escalate", amount: 250'
    )
    await tab.check_access()
    for tabs in (["Approvals"], ["Sessions", "Approvals"], ["Sessions"], ["Sessions"]):
        await tab.rows.click()
        await expect(tab.rows).to_be_hidden()
        for name in tabs:
            await tab.link(name).click()
            await expect(tab.link(name)).to_have_attribute("aria-current", "page")
        await expect(tab.rows).to_be_visible()


async def open_call(site, open_tab, where):
    """Ann's waiting refund, in the inbox or in her chat."""
    approval = await site.park("ann", "confirm")
    place = {"inbox": f"/approvals/{approval}", "chat": "/chat/shop/t"}[where]
    return approval, await open_tab(site.url, "ann", place)


@pytest.mark.parametrize("where", ["inbox", "chat"])
@pytest.mark.parametrize(
    ("decision", "said"),
    [
        (Deny("It is too much."), "The policy denied this call .* not run. .*It is too much."),
        (Escalate("legal", "It is odd."), "not run. It now waits for an approver for legal."),
    ],
)
async def test_an_allow_that_runs_nothing_says_why(start, open_tab, where, decision, said):
    site = await start(self_approve=True)
    site.shop.decisions["edited"] = decision
    _, tab = await open_call(site, open_tab, where)
    await tab.click("Edit")
    await tab.page.get_by_label("Arguments, as JSON").fill('{"how": "edited", "amount": 900}')
    await tab.click("Allow with these")
    await tab.sees(re.compile(said))
    await tab.does_not_see("You allowed")
    assert site.shop.paid == []


@pytest.mark.parametrize("where", ["inbox", "chat"])
async def test_whoever_loses_a_race_is_told_the_first_answer(start, open_tab, where):
    site = await start(self_approve=True)
    approval, tab = await open_call(site, open_tab, where)
    held = asyncio.Queue()
    await tab.page.route("**/shop/approvals/*", held.put)
    tab.expect_refusals("409")
    await tab.click("Allow")
    late = await held.get()
    await site.post("max", f"approvals/{approval}", {"action": "deny"})
    await site.model.wait_for(2)
    await late.continue_()
    await tab.sees(re.compile("Your answer was not taken. .*denied"))
    await expect(tab.button("Allow")).to_have_count(0)
    assert site.shop.paid == []


async def test_a_second_run_that_the_policy_escalates_is_not_said_to_run(start, open_tab):
    site = await start(adapter={"start_within": 0.2})
    approval = await site.park("ann", 'call ship {"order": 1}')
    site.shop.decisions[None] = Escalate("finance", "It ships twice.")
    tab = await open_tab(site.url, "ops", f"/approvals/{approval}")
    await tab.click("Run it again")
    await tab.sees("not run. It now waits for an approver for finance.")
    await tab.does_not_see("You had it run again")
    assert site.shop.paid == [1]

    approver = await open_tab(site.url, "max", "/approvals")
    await approver.rows.click()
    await approver.sees(re.compile("may (already )?have (already )?run"))
