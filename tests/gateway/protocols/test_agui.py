"""AG-UI, with the real `@ag-ui/client`. The stories are in clients/agui.mjs."""

import pytest

from ..node import run_script


@pytest.mark.parametrize(
    ("story", "served", "limits", "paid"),
    [
        ("client_tool", {"client_tools": True}, {}, []),
        ("ignored_client_tool", {}, {}, []),
        ("result_that_is_not_the_users", {}, {"pause_timeout": 0.1}, []),
        ("retry", {}, {}, []),
        ("background_approval", {}, {}, [250]),
        ("someone_else_approves", {}, {}, [250]),
        ("nobody_approves", {}, {"pause_timeout": 0.1}, []),
        ("two_approvals", {"self_approve": True}, {}, [2]),
        ("sub_agent", {"self_approve": True}, {}, [250]),
        ("reload_and_stop", {}, {}, []),
        ("failure", {}, {}, []),
        ("refusals", {}, {}, []),
    ],
)
async def test_a_story(start, story, served, limits, paid):
    shop = await start(served, **limits)
    await run_script("agui.mjs", shop.url, story)
    assert shop.paid == paid
