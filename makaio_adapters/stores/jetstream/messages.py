"""The messages of a journal stream: one subject for each session, one message for each append."""

import json
import re
from contextlib import suppress
from hashlib import sha256

import msgspec
from msgspec import Struct
from nats.aio.msg import Msg

from ..index import Summary

SUMMARY = "Makaio-Session"

# The bytes themselves, or the sequence numbers of the messages that hold them.
Blob = bytes | list[int]


class Append(Struct, array_like=True):
    """One message's body, in MessagePack. An empty body says that the session was deleted."""

    # Lets a writer whose acknowledgement was lost recognise its own message.
    nonce: bytes
    start: int
    length: int
    head: Blob
    records: Blob
    # For approvals that are stored apart from the head: this append's edit, and the sequence of the
    # append with the first edit, unless that is this one.
    edit: Blob | None = None
    edits_from: int = 0
    journal_id: str | None = None


class _Status(Struct):
    status: str


APPEND = msgspec.msgpack.Decoder(Append)
_SUMMARY = msgspec.json.Decoder(Summary)
_STATUS = msgspec.json.Decoder(_Status)


def write_summary(summary: Summary) -> str:
    # Unlike msgspec, `json` writes only ASCII.
    return json.dumps(msgspec.to_builtins(summary), separators=(",", ":"))


def write_marker(session_id: str) -> str:
    """The summary of a deleted session. Its other fields have their defaults."""
    return json.dumps([session_id])


def read_summary(message: Msg) -> Summary:
    summary = _SUMMARY.decode((message.headers or {})[SUMMARY])
    if summary.stopped is None and message.data:
        with suppress(ValueError):
            if isinstance(head := APPEND.decode(message.data).head, bytes):
                summary.stopped = _STATUS.decode(head).status == "closed"
    return summary


def token(text: str) -> str:
    """Encode any text as one token of a subject."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", text):
        return text
    return "~" + sha256(text.encode(errors="surrogatepass")).hexdigest()[:40]
