"""The checks that every other test relies on can fail."""

import pytest

from .conftest import shared_loop
from .tab import Tab

pytestmark = shared_loop


async def test_a_tab_notices_each_kind_of_fault(site, browser):
    async with await browser.new_context() as context:
        tab = Tab(await context.new_page(), site.url)
        await tab.page.goto(site.url)
        await tab.check_access()
        assert tab.faults() == []

        await tab.page.evaluate("document.body.append(document.createElement('button'))")
        with pytest.raises(AssertionError, match="button-name"):
            await tab.check_access()
        other_origin = site.url.replace("127.0.0.1", "localhost")
        async with tab.page.expect_console_message():
            await tab.page.evaluate("url => { new Image().src = url }", other_origin)
        assert any("Content Security Policy" in fault for fault in tab.faults())
        await tab.page.goto(other_origin)
        assert other_origin in tab.faults()
