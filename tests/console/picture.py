"""`python -m tests.console.picture FILE` takes the README's picture from a run of `makaio demo`."""

import asyncio
import os
import re
import sys
import tempfile

from tests.browser import chromium

from .tab import Tab


async def take(url, file):
    async with chromium() as browser:
        size = {"width": 1120, "height": 780}
        page = await browser.new_page(viewport=size, device_scale_factor=1.5)
        tab = Tab(page, url)
        await page.goto(url)
        await tab.ask("What have I ordered?", "any of them")
        await tab.link("New thread").click()
        await tab.sees("A new thread")
        await tab.ask("Where is my lamp?", "due by 6 pm")
        await tab.ask("Refund the kettle, it leaks.", "or under Approvals.")
        await page.screenshot(path=file)


async def main(file):
    with tempfile.TemporaryDirectory() as folder:
        env = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
        demo = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "makaio_adapters.cli", "demo", "--port", "0"),
            env=env | {"XDG_DATA_HOME": folder},
            stdout=asyncio.subprocess.PIPE,
        )
        try:
            said = await demo.stdout.readuntil(b"Ctrl-C")
            await take(re.search(r"http://\S+", said.decode())[0], file)
        finally:
            demo.terminate()
            await demo.wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
