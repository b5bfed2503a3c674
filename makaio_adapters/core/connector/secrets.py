"""Credentials, given as a value or as a reference to one."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from makaio_adapters.settings import Setting, text_of

MAX_SECRET_CHARS = 16 * 1024


def resolve_secret(reference: Setting) -> str:
    """The secret itself, `env:NAME` or `file:PATH`, without the whitespace around it.

    Raises `ValueError` if it is missing or cannot go in a header. No message shows the secret.
    """
    reference = text_of(reference, "A credential, such as api_key,")
    kind, colon, where = reference.partition(":")
    if colon and kind == "env":
        source, secret = f"The environment variable {where}", os.environ.get(where, "")
    elif colon and kind == "file":
        source, secret = f"The file {where}", _read(where)
    else:
        source, secret = "The credential", reference
    secret = secret.strip()
    if not secret:
        raise ValueError(f"{source} is empty or not set. Put the credential in it.")
    if len(secret) > MAX_SECRET_CHARS or not (secret.isascii() and secret.isprintable()):
        raise ValueError(
            f"{source} must hold one line of printable ASCII, of at most {MAX_SECRET_CHARS} "
            "characters, and nothing else."
        )
    return secret


def secrets_in(given: Mapping[str, Setting], *layers: Mapping[str, object]) -> list[str]:
    """The secret values in the merged `layers` of headers.

    A header is secret if its name suggests so, or if `given` holds it as a reference.
    """
    sent = {name.lower(): value for layer in layers for name, value in layer.items()}
    given = {name.lower(): value for name, value in given.items()}
    return [
        value.rpartition(" ")[2]
        for name, value in sent.items()
        if isinstance(value, str)
        and (re.search("auth|key|token|secret", name) or value != given.get(name, value))
    ]


def _read(path: str) -> str:
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(2 * MAX_SECRET_CHARS)
    except OSError as error:
        raise ValueError(f"The credential file {path} cannot be read: {error.strerror}.") from None
