"""After any of a seeded run of actions, the live Chat screen equals the one that a reload gives.

The live tab is never reloaded, so that a difference cannot heal. A second tab is.
"""

import asyncio
import random

import pytest
from playwright.async_api import expect

from makaio_adapters.testing import Answer, Cut, Fail

from .conftest import shared_loop

pytestmark = shared_loop
MESSAGES = {
    "send": ["Hello", "long", 'call refund {"how": "plain", "amount": 5}'],
    "start a long turn": ["hold", "call track {}"],
    "ask for approval": ["confirm"],
    "refusal": ["refuse"],
    "outage": ["outage", "break", "retry"],
    "background call": ["background"],
    "sub-agent": ['call clerk {"task": "confirm"}'],
}
FAILURES = {
    "refuse": Fail("invalid_request"),
    "outage": Fail(status=503),
    "break": Answer("Half an answer", Fail("provider")),
    "retry": Answer("A wrong start", Cut()),
}
# Each action that needs a button, and that button.
BUTTONS = {
    "stop": "Stop",
    "queue": "Stop",
    "withdraw": "Withdraw",
    "edit": "Edit this message",
    "regenerate": "Regenerate the answer",
    "try again": "Try again",
    "allow": "Allow",
    "deny": "Deny",
    "edit arguments": "Edit",
}
# A running tool's progress and the reply to this tab's own answer are in no history.
_SHOWN = """() => {
    const pane = document.querySelector(".detail-pane").cloneNode(true);
    const own = ".call:has([data-state=running]) .hint, .waits:has(.outcome:not(:empty))";
    for (const each of pane.querySelectorAll(`${own}, .composer .error`)) each.remove();
    for (const each of pane.querySelectorAll("time")) each.replaceChildren();
    return pane.innerHTML.replaceAll("><", ">\\n<");
}"""


class Person:
    """Does whatever the page offers, and prefers what they have done least."""

    def __init__(self, site, tab, seed):
        self.site, self.tab, self.random, self.done = site, tab, random.Random(seed), []

    async def act(self, status):
        possible = [] if status != "idle" else list(MESSAGES)
        possible += [
            name for name, label in BUTTONS.items() if await self.tab.button(label).count()
        ]
        unfit = {"running": ["edit"], "paused": ["queue"]}.get(status, [])
        possible = [name for name in possible if name not in unfit]
        weights = [30.0 ** -self.done.count(name) for name in possible]
        [name] = self.random.choices(possible, weights)
        self.done.append(name)
        self.site.shop.failures = dict(FAILURES)
        async with self.tab.page.expect_response(_is_action) as reply:
            await self._do(name)
        assert (await reply.value).ok, (self.done, await (await reply.value).text())

    async def _do(self, name):
        tab, choose = self.tab, self.random.choice
        if name in MESSAGES or name == "queue":
            return await tab.send(choose(MESSAGES.get(name, ["Later", "refuse", "confirm"])))
        await choose(await tab.button(BUTTONS[name]).all()).click()
        if name == "edit":
            await tab.send(choose(choose(list(MESSAGES.values()))))
        elif name == "edit arguments":
            how = choose(["confirm", "escalate"])
            field = tab.page.get_by_role("textbox", name="Arguments, as JSON")
            await field.fill(f'{{"how": "{how}", "amount": 3}}')
            await tab.click("Allow with these")
        elif await tab.page.get_by_role("dialog").count():
            await tab.click("Ask again")


def _is_action(response):
    return response.request.method == "POST" and not response.url.endswith("/markdown")


async def at_rest(site):
    """The history, once only a person can make it change."""
    headers = {"Authorization": "Bearer ann"}
    seen = None
    while True:
        async with site.http.get("agents/shop/threads/t", headers=headers) as response:
            history = await response.json()
        calls = [call for each in history["messages"] for call in each.get("calls", [])]
        running = {call["toolName"] for call in calls if call["status"] == "running"}
        held = history["partialText"].endswith("Then two") or running == {"track"}
        if history == seen and (held or (history["status"] != "running" and not running)):
            return history
        seen = history
        await asyncio.sleep(0.02)


async def assert_equal(live, reloaded, done):
    await reloaded.page.reload()
    await expect(reloaded.page.locator(".transcript .page:not(.loading)")).to_be_visible()
    for _ in range(200):
        shown = [await tab.page.evaluate(_SHOWN) for tab in (live, reloaded)]
        if shown[0] == shown[1]:
            return
        await asyncio.sleep(0.05)
    assert shown[0].splitlines() == shown[1].splitlines(), done


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 9))]
)
async def test_the_live_page_equals_the_page_after_a_reload(start, open_tab, seed):
    site = await start(self_approve=True, adapter={"max_retries": seed % 2, "retry_delay": 0})
    live, reloaded = [await open_tab(site.url, "ann", "/chat/shop/t") for _ in range(2)]
    await live.sees("A new thread with shop")
    person, status = Person(site, live, seed), "idle"
    every_action = {*MESSAGES, *BUTTONS}
    while set(person.done) != every_action and len(person.done) < 40:
        await person.act(status)
        status = (await at_rest(site))["status"]
        await assert_equal(live, reloaded, person.done)
    # The seed that always runs is one that reaches every action.
    assert seed or set(person.done) == every_action
