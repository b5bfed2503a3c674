"""How the gateway serves the console. tests/console has the pages themselves."""

import pytest


async def test_the_files_need_no_token_and_carry_the_policy(shop):
    for path, kind in [("/", "text/html"), ("/console/main.js", "text/javascript")]:
        async with shop.http.get(path) as response:
            assert (response.status, response.content_type) == (200, kind)
            assert response.headers["Content-Security-Policy"] == (
                "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"
            )


async def test_a_file_is_sent_again_only_if_it_differs_from_the_browsers_copy(shop):
    async def get(name, known=""):
        async with shop.http.get(f"/console/{name}", headers={"If-None-Match": known}) as response:
            return response.status, response.headers["ETag"]

    _, tag = await get("main.js")
    assert await get("main.js", tag) == await get("main.js", f"W/{tag}") == (304, tag)
    assert (await get("shell.js", tag))[0] == 200


async def test_the_page_asks_for_its_deepest_modules_at_once(shop):
    async with shop.http.get("/console/") as response:
        assert '<link rel="modulepreload" href="gateway/json.js" />' in await response.text()


@pytest.mark.parametrize("path", ["nothing.js", "..%2f__init__.py", "%00", "x" * 5000])
async def test_no_other_file_is_served(shop, path):
    status, body = await shop.call(None, "GET", f"/console/{path}")
    assert (status, body["error"]["code"]) == (404, "unknown_route")


async def test_the_console_can_be_turned_off(start):
    shop = await start(console=False)
    assert [(await shop.call(None, "GET", path))[0] for path in ("/", "/console/")] == [404, 404]
