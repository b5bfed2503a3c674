"""The form that answers a call: by keyboard, on a phone, and while the server is slow or away."""

import asyncio

import pytest
from playwright.async_api import expect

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
