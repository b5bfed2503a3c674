"""Text options as a settings object holds them."""

from typing import TYPE_CHECKING, Any, Union

if TYPE_CHECKING:
    from pydantic import AnyUrl, SecretStr

Setting = Union[str, "SecretStr", "AnyUrl"]


def unwrapped(value: Any) -> Any:
    """The text of pydantic's secret or URL, or of a subclass of `str`. Anything else, as it is."""
    if reveal := getattr(value, "get_secret_value", None):
        value = reveal()
    # By module, since a URL with several hosts, such as a `PostgresDsn`, has no public base class.
    if any(each.__module__ == "pydantic.networks" for each in type(value).__mro__):
        return str(value)
    return str.__str__(value) if isinstance(value, str) else value


def text_of(value: object, option: str) -> str:
    """The text of an option. An error never shows the value."""
    if isinstance(text := unwrapped(value), str):
        return text
    raise TypeError(f"{option} must be a string, a SecretStr or a URL, not {type(value).__name__}.")
