"""The options of `Served`."""

import pytest

from makaio_adapters import Assistant, tool
from makaio_adapters.gateway import Served


@tool(external=True)
def ask_user(question: str) -> None:
    """Ask the user."""


def refund() -> None:
    """Pay a customer back."""


@pytest.mark.parametrize("name", ["ask_usr", "refund"])
def test_user_answers_takes_only_external_tools(name):
    clerk = Assistant("m", [ask_user]).as_tool(name="clerk", description="Asks.")
    shop = Assistant("m", [refund, clerk])
    assert Served(shop, user_answers=["ask_user"]).user_answers == {"ask_user"}
    with pytest.raises(ValueError, match=rf"'{name}'.*\['ask_user'\]"):
        Served(shop, user_answers=["ask_user", name])
