"""Finding a transport or a store by its URL's scheme, among our own and the installed ones."""

import re
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

_SCHEME = re.compile(r"\s*([a-zA-Z][a-zA-Z0-9+.-]*)://")


def scheme_of(url: str) -> str | None:
    """What comes before `://`, in lower case."""
    return found[1].lower() if (found := _SCHEME.match(url)) else None


def load_scheme(group: str, scheme: str | None, own: Mapping[str, str]) -> Any:
    """What the entry point of this name refers to. `own` maps our schemes to `module:name`.

    Ours come first, so that no installed package can take them over. It takes a scheme and not a
    URL, so that no error can show a password.
    """
    if scheme and scheme in own:
        return resolve_name(own[scheme])
    # Imported here so that a program that uses our own schemes does not pay for it.
    from importlib.metadata import entry_points

    points = entry_points(group=group)
    if scheme in points.names:
        return points[scheme].load()
    problem = (
        f"The URL's scheme, {scheme[:50]!r}, is unknown" if scheme else "The URL has no scheme"
    )
    raise ValueError(
        f"{problem}. Known: {', '.join(sorted({*own, *points.names}))}. "
        f"For another, install a package that has an entry point in {group}."
    )
