"""Text options as a settings object holds them."""

import sys
from typing import TYPE_CHECKING, Union

if TYPE_CHECKING:
    from pydantic import AnyUrl, SecretStr

Setting = Union[str, "SecretStr", "AnyUrl"]


def text_of(value: object, option: str) -> str:
    """The text of a string, or of pydantic's secret or URL. An error never shows the value."""
    if reveal := getattr(value, "get_secret_value", None):
        value = reveal()
    if isinstance(value, str):
        return str.__str__(value)
    if (pydantic := sys.modules.get("pydantic")) and isinstance(value, pydantic.AnyUrl):
        return str(value)
    raise TypeError(f"{option} must be a string, a SecretStr or a URL, not {type(value).__name__}.")
