"""What the durable stores share: a head as bytes, and the words for damage."""

from collections.abc import Sequence
from functools import lru_cache
from zlib import crc32

import msgspec
from msgspec.structs import replace

from makaio_contracts import Approval

from ..log import logger
from .base import Head, StoreError
from .edits import replay

# The bytes of approvals that a head may hold. More are stored apart from it, as edits.
_MAX_INLINE = 8 * 1024


class _Checksum(msgspec.Struct, rename="camel"):
    """The field that a stored head has in place of approvals that are stored apart."""

    approvals_crc: int | None = None


_HEAD = msgspec.json.Decoder(Head)
_CHECKSUM = msgspec.json.Decoder(_Checksum)
_APPROVAL = msgspec.json.Decoder(Approval)


class DamagedError(StoreError):
    """One session's stored bytes are not what was written."""

    def __init__(self, session_id: str, what: str) -> None:
        super().__init__(
            f"Session {session_id!r} is damaged: {what}. Restore it from a backup, or delete it."
        )


def encode_head(head: Head) -> tuple[bytes, list[bytes]]:
    """The head, and the approvals that must be stored apart from it: all of them or none."""
    try:
        approvals = [msgspec.json.encode(approval) for approval in head.approvals]
        if sum(map(len, approvals)) <= _MAX_INLINE:
            return msgspec.json.encode(head), []
        fields = msgspec.to_builtins(replace(head, approvals=()))
        fields |= msgspec.to_builtins(_Checksum(crc32(b"".join(approvals))))
        return msgspec.json.encode(fields), approvals
    except (ValueError, TypeError, RecursionError) as error:
        raise StoreError(f"Session {head.session_id!r} cannot be stored: {error}") from error


def decode_head(session_id: str, data: bytes, edits: Sequence[bytes] = ()) -> Head:
    """The head, with its approvals. `edits` are ignored if it holds them itself."""
    try:
        head = _HEAD.decode(data)
        if (crc := _CHECKSUM.decode(data).approvals_crc) is None:
            return head
        approvals = replay(edits)
        if crc32(b"".join(approvals)) != crc:
            raise DamagedError(session_id, "its approvals fail their checksum")
        return replace(head, approvals=[_APPROVAL.decode(each) for each in approvals])
    except (ValueError, RecursionError) as error:
        raise DamagedError(session_id, f"its head cannot be read ({error})") from error


def newer_format(what: str, found: int, known: int) -> StoreError:
    return StoreError(
        f"{what} has format {found}, from a newer version; "
        f"this one reads format {known}. Upgrade makaio-adapters."
    )


@lru_cache(maxsize=1024)
def warn_skipped(why: str) -> None:
    """Log that a list leaves a session out: once, because adapters list every few seconds."""
    logger().warning("A damaged session was left out of a list.", error=why)
