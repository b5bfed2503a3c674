"""One name is one agent."""

import pytest

from makaio_adapters import Assistant, Bus
from makaio_adapters.gateway import Gateway, Served, Tokens
from makaio_adapters.stores import MemoryStore, SqliteStore
from makaio_adapters.testing import Call, ScriptedModel


def orders() -> None: ...
def customers() -> None: ...


@pytest.fixture
async def make(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with ScriptedModel(lambda request: "Hi.") as model:
        yield lambda *tools, store="sqlite:///s.db", **options: Assistant(
            "m", tools, store=store, base_url=model.url, **options
        )


@pytest.mark.parametrize("spelling", ["same", "absolute", "link", "object", "memory"])
async def test_unnamed_assistants_with_different_tools_cannot_share_a_store(
    make, tmp_path, spelling
):
    (tmp_path / "link").symlink_to(tmp_path)
    url, memory = "sqlite:///s.db", MemoryStore()
    first, second = {
        "same": (url, url),
        "absolute": (url, f"sqlite:///{tmp_path}/s.db"),
        "link": (url, "sqlite:///link/s.db"),
        "object": (url, SqliteStore("s.db")),
        "memory": (memory, memory),
    }[spelling]
    shop = make(orders, store=first)
    await shop.ask("a")
    with pytest.raises(ValueError, match="Give each a name"):
        await make(customers, store=second).ask("a")
    assert (await shop.ask("a")).text == "Hi."


async def test_sub_agents_count_under_their_derived_names(make):
    clerks = [make(each).as_tool(name="clerk", description="a") for each in (orders, customers)]
    shop, staff = (make(each, store=None) for each in clerks)
    async with shop:
        pass
    with pytest.raises(ValueError, match="Give each a name"):
        await staff.ask("a")


async def test_replicas_names_and_later_versions_may_share_one(make):
    async with make(orders) as old, make(orders), make(customers, name="staff"):
        await old.session("s").ask("a")
    new = make(orders, customers)
    assert (await new.session("s").history()).total == 2
    new.cycle = new
    new = make(customers)
    assert (await new.session("s").history()).total == 2


async def test_deps_for_is_told_the_name_that_the_agent_has_where_it_is_hosted(make):
    names = set()
    own = {"system_prompt": lambda ctx: "Help.", "deps_for": lambda ctx: names.add(ctx.adapter_id)}
    async with ScriptedModel(Call("clerk", {"task": "a"}), "Done.") as model:
        clerk = make(**own).as_tool(name="clerk", description="a")
        await Assistant("m", [clerk], name="shop", base_url=model.url).ask("a")
    assert names == {"shop-clerk"}


async def test_a_gateway_refuses_two_assistants_of_one_name_and_durable_store(make):
    one, two = make(name="shop"), make(name="shop", store="sqlite:///./s.db")
    with pytest.raises(ValueError, match="the name 'shop' and the same store"):
        Gateway({"a": one, "b": Served(two)}, auth=Tokens({}))
    apart = {"c": make(name="shop", store=None), "d": make(name="shop", store="sqlite:///t.db")}
    Gateway({"a": one, "b": one, **apart}, auth=Tokens({}))


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda make: make(name="a", bus=Bus(), max_payload=100_000), "own max_payload"),
        (lambda make: make(name="a", adapter_id="b"), "only one"),
        (lambda make: make().session("s", message_id="m"), "no `message_id`"),
        (lambda make: Served.on(Bus(), "a", principal="ann"), "no `principal`"),
    ],
)
async def test_an_option_that_would_be_ignored_is_refused(make, use, words):
    with pytest.raises(TypeError, match=words):
        use(make)
