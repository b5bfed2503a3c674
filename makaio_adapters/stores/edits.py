"""A long list of approvals, stored as a series of edits.

Every append replaces the head. If a head with many parked calls were written whole each time,
answering them one by one would write bytes in proportion to the square of their number.
"""

from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256

import msgspec
from msgspec import Struct

# An edit spells out the next list. Each piece is a new approval, or a slice of the list before.
_Piece = bytes | tuple[int, int]
_EDIT = msgspec.msgpack.Decoder(list[_Piece])


def replay(edits: Sequence[bytes]) -> list[bytes]:
    """The encoded approvals that the edits add up to. Raises `ValueError` for a damaged edit."""
    approvals: list[bytes] = []
    for edit in edits:
        before, approvals = approvals, []
        for piece in _EDIT.decode(edit):
            approvals += [piece] if isinstance(piece, bytes) else before[piece[0] : piece[1]]
    return approvals


class EditLog(Struct, frozen=True):
    """What a writer must know of a session's stored edits in order to add one."""

    # Of the approvals that the edits add up to.
    digests: list[bytes] = []
    count: int = 0
    # The bytes that a reader must fetch.
    size: int = 0

    @classmethod
    def of(cls, edits: Sequence[bytes]) -> "EditLog":
        """Damaged edits count as none, so the next append replaces them."""
        with suppress(ValueError):
            return cls(_digests(replay(edits)), len(edits), sum(map(len, edits)))
        return cls()

    def advance(self, approvals: Sequence[bytes]) -> tuple["EditLog", bytes | None]:
        """The log that adds up to these approvals, and the edit to store as its last, if any.

        The log starts again once it is twice the size of its approvals. That keeps both reading and
        writing in proportion. Stored edits beyond the new log's `count` are obsolete.
        """
        if not approvals:
            return EditLog(), None
        log = self if self.size <= 2 * sum(map(len, approvals)) else EditLog()
        digests = _digests(approvals)
        if digests == log.digests:
            return log, None
        positions = {digest: position for position, digest in enumerate(log.digests)}
        pieces: list[_Piece] = []
        for digest, approval in zip(digests, approvals, strict=True):
            if (at := positions.get(digest)) is None:
                pieces.append(approval)
            elif pieces and isinstance(last := pieces[-1], tuple) and last[1] == at:
                pieces[-1] = last[0], at + 1
            else:
                pieces.append((at, at + 1))
        edit = msgspec.msgpack.encode(pieces)
        return EditLog(digests, log.count + 1, log.size + len(edit)), edit


def _digests(approvals: Sequence[bytes]) -> list[bytes]:
    return [sha256(approval).digest()[:16] for approval in approvals]
