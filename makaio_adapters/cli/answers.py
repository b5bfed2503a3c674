"""Turning what a person typed into an answer to a parked call."""

import getpass
import os

import msgspec

import makaio_contracts as c

from .errors import BadInput


def user() -> str:
    """The name of the current user, for the audit record."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


def approving(edit: str | None, result: str | None) -> c.Resolution:
    """An `Allow`, with any edited arguments, or the `Result` of a call that already ran."""
    if edit is not None and result is not None:
        raise BadInput("Give --edit or --result, not both.")
    try:
        arguments = None if edit is None else msgspec.json.decode(edit, type=dict)
    except msgspec.DecodeError as error:
        raise BadInput(f"The arguments must be a JSON object: {error}") from None
    return c.Allow(arguments) if result is None else c.Result(result)
