"""A journal in which a call makes an illegal move is refused."""

import pytest

import makaio_contracts as c
from makaio_adapters.core.errors import StorageError
from makaio_adapters.core.history import Entry, Part, Response
from makaio_adapters.core.state import records as r
from makaio_adapters.core.state.fold import fold

CALLS = [Part(c.ToolCallBlock(tool_call_id=key, name="pay", args={})) for key in ("call", "other")]
START = [
    r.Opened(r.VERSION, "agent", "owner", c.AgentOptions(model="m")),
    r.Accepted("message", c.Message(blocks=[c.TextBlock("Pay.")])),
    r.Began("turn", "message"),
    r.Heard(),
    r.Responded(Response(Entry("assistant", CALLS), "m", "tool_calls")),
]
IDS = dict.fromkeys(["approval_id", "adapter_id", "agent_id", "session_id", "hash"], "x")
PARKED = r.Parked(
    c.Approval(**IDS, tool_call_id="call", tool_name="pay", args={}, kind="confirm", expires_at=1)
)
ALLOWED = r.Allowed("call", {}, "x")
DISPATCHED = r.Dispatched("call", "pay", {})
FINISHED = r.Finished("call", "pay", "paid")


@pytest.mark.parametrize(
    ("legal", "stage", "illegal"),
    [
        ([], "new", DISPATCHED),
        ([PARKED], "parked", DISPATCHED),
        ([ALLOWED, DISPATCHED], "dispatched", ALLOWED),
        ([ALLOWED, DISPATCHED, PARKED], "parked", DISPATCHED),
        ([PARKED, ALLOWED, DISPATCHED, FINISHED], "done", FINISHED),
    ],
    ids=["unasked", "unanswered", "allowed again", "sent again unasked", "a second result"],
)
def test_an_illegal_move_is_refused(legal, stage, illegal):
    journal = [r.encode(record) for record in (*START, *legal)]
    assert fold(journal).call("call").stage == stage
    with pytest.raises(StorageError, match=f"Record {len(journal)} .* call is {stage}"):
        fold([*journal, r.encode(illegal)])
