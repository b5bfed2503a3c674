"""Media that a client sends as a `data:` URL."""

import re

import makaio_contracts as c

from .errors import invalid

_DATA_URL = re.compile(r"data:([^;,]*)[^,]{0,256};base64,")


def inline_source(url: str | None, media_type: str = "") -> c.Base64Source:
    """The URL's data. `media_type` replaces the URL's own."""
    if not (url and (start := _DATA_URL.match(url)) and (media_type or start[1])):
        raise invalid("Send an image or a document inline, as a base64 `data:` URL with its type.")
    return c.Base64Source(url[start.end() :], media_type or start[1])
