"""Replies that are too large for the bus: a short form is sent, and the whole is read in parts.

Paging cannot help when one item is too large. For example, a history has a 3 MB message, and the
bus carries 1 MB. The replica then keeps the encoded reply for a while, and sends a short form with
an `overflow` that names the kept bytes. `client/whole.py` reads them with `ReadOverflow` requests.

A client that ignores the `overflow` still gets a valid reply. A call's arguments in it are either
whole or replaced by a note, so that nobody approves a call after seeing only part of it.
"""

import asyncio
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from msgspec.structs import replace

import makaio_contracts as c
from makaio_adapters.bus import Bus, BusError
from makaio_adapters.bus.codec import encode, pack_event
from makaio_adapters.bus.paging import count_fitting
from makaio_contracts.adapter import Overflow, OverflowPart, ReadOverflow
from makaio_contracts.parked import OMITTED, OMITTED_TEXT, without_arguments

KEEP_SECONDS = 30
MAX_KEPT_BYTES = 256 * 2**20
# For a reply's headers, its `overflow`, and the wrapping of a forwarded reply.
_ENVELOPE_BYTES = 1024
# A page is too large only if its one item is. These fields replace that item in its short form.
_EMPTY_PAGES: dict[type, dict[str, Any]] = {
    c.SessionList: {"sessions": []},
    c.AuditList: {"decisions": []},
    c.Timeline: {"turns": []},
    c.SessionExport: {"records": [], "subagents": [], "head": OMITTED},
}


@dataclass
class _Kept:
    body: bytes
    expiry: asyncio.TimerHandle


class Overflows:
    """Keeps a replica's large replies for a while, so that every part is of the same reply."""

    def __init__(self, bus: Bus, replica_id: str) -> None:
        self._bus, self._replica_id = bus, replica_id
        # Least recently used first.
        self._kept: dict[str, _Kept] = {}

    def fit(self, reply: Any) -> Any:
        """The reply, or its short form if it has one and needs it."""
        if not hasattr(reply, "overflow"):
            return reply
        body, room = encode(reply), self._bus.max_payload - _ENVELOPE_BYTES
        if len(body) <= room:
            return reply
        # Clients that ask the same question share one copy.
        key = sha256(body).hexdigest()
        self._keep(key, body)
        overflow = Overflow(replica_id=self._replica_id, key=key, size=len(body))
        empty = _EMPTY_PAGES.get(type(reply))
        short = replace(reply, **empty) if empty else _short_form(reply, room)
        return replace(short, overflow=overflow)

    def read(self, request: ReadOverflow) -> OverflowPart:
        """As much of a kept reply as fits, from the offset."""
        if (kept := self._kept.get(request.key)) is None:
            raise BusError("overflow_expired", "That reply is no longer kept. Ask for it again.")
        self._keep(request.key, kept.body)
        size = (self._bus.max_payload - _ENVELOPE_BYTES) * 3 // 4  # It is sent as base64.
        return OverflowPart(kept.body[request.offset : request.offset + size])

    def close(self) -> None:
        """Drop every kept reply."""
        for key in list(self._kept):
            self._drop(key)

    def _keep(self, key: str, body: bytes) -> None:
        self._drop(key)
        while self._kept and len(body) + self._size() > MAX_KEPT_BYTES:
            self._drop(next(iter(self._kept)))
        expiry = asyncio.get_running_loop().call_later(KEEP_SECONDS, self._drop, key)
        self._kept[key] = _Kept(body, expiry)

    def _size(self) -> int:
        return sum(len(each.body) for each in self._kept.values())

    def _drop(self, key: str) -> None:
        if kept := self._kept.pop(key, None):
            kept.expiry.cancel()


def _short_form(
    reply: c.MessageResult | c.History | c.ApprovalList, room: int
) -> c.MessageResult | c.History | c.ApprovalList:
    """What a client gets that does not read the overflow. Arguments are whole or absent."""
    if isinstance(reply, c.History):
        return _short_history(reply, room)
    if isinstance(reply, c.ApprovalList):
        return replace(reply, approvals=_short_approvals(reply.approvals, room // 2))
    if reply.paused:
        approvals = _short_approvals(reply.approvals, room // 2)
        return replace(reply, paused=replace(reply.paused, approvals=approvals, clipped=True))
    assert reply.result
    done = replace(
        reply.result, approvals=_short_approvals(reply.approvals, room // 4), clipped=True
    )
    return replace(reply, result=pack_event(c.Complete, done, room)[0])


def _short_approvals(approvals: list[c.Approval], room: int) -> list[c.Approval]:
    short = [without_arguments(each) for each in approvals]
    return short[: count_fitting(short, room)]


def _short_message(message: c.Message) -> c.Message:
    """It has no calls, since it has none of their blocks."""
    ending = message.ending and replace(message.ending, partial_text=None)
    note: list[c.Block] = [c.TextBlock(OMITTED_TEXT)]
    return replace(message, blocks=note, calls=[], citations=[], hosted=[], ending=ending)


def _short_history(history: c.History, room: int) -> c.History:
    """Replace one large part after another, until the rest fits."""
    replacements = {
        "approvals": _short_approvals(history.approvals, room // 2),
        "messages": [_short_message(each) for each in history.messages],
        "partial_text": OMITTED_TEXT,
        "partial_reasoning": OMITTED_TEXT,
        "partial_results": None,
        "waiting": [_short_message(each) for each in history.waiting],
        "refused": [replace(r, message=_short_message(r.message)) for r in history.refused],
        "context": OMITTED,
    }
    sizes = {name: len(encode(getattr(history, name))) for name in replacements}
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if len(encode(replacements[name])) < sizes[name] and len(encode(history)) > room:
            history = replace(history, **{name: replacements[name]})
    return history
