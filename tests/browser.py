"""Headless Chromium: the installed one, or the one that get-servers.sh has unpacked."""

from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

from tests.servers import TOOLS, find_program, server_env


@asynccontextmanager
async def chromium():
    path = find_program("chromium")
    if path.startswith(str(TOOLS)):
        # Debian's launcher script would look for the program in /usr.
        path = TOOLS / "usr/lib/chromium/chromium"
    async with async_playwright() as playwright:
        options = {"executable_path": path, "env": server_env(), "args": ["--disable-gpu"]}
        async with await playwright.chromium.launch(**options) as browser:
            yield browser
