"""What `follow` yields, and each protocol encodes.

A run is `Began`, then any of the updates below, then one ending. Steps and parts always come in
start and end pairs, one at a time, and none is open at a `Snapshot` or an ending. An `entry_id` is
the id that the model's response has in the history.
"""

from typing import Literal

from msgspec import Struct

import makaio_contracts as c
from makaio_contracts.base import Json

PartKind = Literal["text", "reasoning"]


class Began(Struct, frozen=True):
    """The request was carried out. `message_id` is None if the thread has no message to follow."""

    message_id: str | None


class Snapshot(Struct, frozen=True):
    """The whole thread, to replace what the client shows. Its partial text follows as a part."""

    history: c.History


class StepStart(Struct, frozen=True):
    """A response of the model begins."""

    entry_id: str


class StepEnd(Struct, frozen=True):
    """The response is over. A `discarded` one is not in the history, and will be asked again."""

    entry_id: str
    discarded: bool


class PartStart(Struct, frozen=True):
    """Text or reasoning begins."""

    kind: PartKind
    entry_id: str


class PartDelta(Struct, frozen=True):
    """More of the open part. It is never empty."""

    kind: PartKind
    entry_id: str
    text: str


class PartEnd(Struct, frozen=True):
    """The open part is over, and `text` is all of it."""

    kind: PartKind
    entry_id: str
    text: str
    discarded: bool


class Call(Struct, frozen=True):
    """A whole tool call. A sub-agent's has no `entry_id`, and gets no `CallResult`."""

    entry_id: str | None
    call_id: str
    name: str
    args: Json


class CallResult(Struct, frozen=True):
    """A call's result. The call may have been announced in an earlier run."""

    call_id: str
    name: str
    output: str
    success: bool
    denied: bool
    # The call waits in the background, and `output` is a note that says so.
    background: bool = False


class Paused(Struct, frozen=True):
    """The turn waits for others to answer these calls, and the run stays open."""

    approvals: list[c.Approval]


class Parked(Struct, frozen=True):
    """An ending: the caller may allow these `approvals`, and is to run these `client_calls`."""

    approvals: list[c.Approval]
    client_calls: list[c.Approval]


class Waiting(Struct, frozen=True):
    """An ending: others have not answered these calls within the gateway's `pause_timeout`."""

    message_id: str
    approvals: list[c.Approval]


class Finished(Struct, frozen=True):
    """An ending: the turn completed or was `interrupted`. An empty thread has no `result`."""

    result: c.Complete | None
    interrupted: bool = False


class Failed(Struct, frozen=True):
    """An ending: the turn failed, or cannot be followed. The caller may read `message`."""

    code: str
    message: str


Ending = Parked | Waiting | Finished | Failed
Content = StepStart | StepEnd | PartStart | PartDelta | PartEnd | Call | CallResult
Update = Began | Snapshot | Content | Paused | Ending
