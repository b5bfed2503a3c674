"""What a direct call, which a client makes without a model, does to the state. No I/O.

It is a background call that no turn made, so it passes the same gate and runner. It differs when it
ends: its result is the outcome of its own id, and starts no turn.

Say an application refunds an order itself, and the customer then asks the model to. The model must
know of the first refund, so the outcome enters the history. During a turn it waits in
`State.untold` until the step is over, since nothing may come between a call and its result. Until
then the gate refuses the model the same call.
"""

from msgspec.json import encode
from msgspec.structs import replace

from makaio_contracts import Message, TextBlock, ToolCallBlock, ToolCallSummary
from makaio_contracts.messages import CallStatus

from ..history import Entry
from . import records as r
from .calls import CallState, Origin, ToolScope, outcome_text
from .chain import Chain
from .state import Outcome, State

# The model did not ask for the result, so the history has only this much of it.
MAX_TOLD_CHARS = 4000
_NOT_YOURS = "The application made this call, not you. Do not repeat it unless you are asked to."


def begin(state: State, record: r.Requested) -> CallState:
    """Add the call to the session."""
    own_id, name, args = record.call_id, record.tool_name, record.args
    if state.knows(own_id) or state.is_call(record.message_id):
        raise ValueError(f"the id {record.message_id!r} is in use")
    sent = r.Accepted(
        record.message_id,
        Message(blocks=[]),
        trace=record.trace,
        toolsets=record.toolsets,
        own_deps=record.own_deps,
    )
    origin = Origin(sent, own_id, Entry("assistant", []), own_id, ToolScope(), Chain())
    block = ToolCallBlock(own_id, name, args)
    call = CallState(block, None, name, 1, None, args, origin, background=True, direct=record)
    state.background[own_id] = call
    state.requested[own_id] = state.requested[record.message_id] = record
    state.conversation.calls[own_id] = call.shown()
    return call


def end(state: State, call: CallState) -> None:
    """Make the call's result its outcome."""
    assert call.result
    summary = replace(call.summary(), status=call.status, whole=call.result.whole)
    ending = ending_of(call.status, summary.result)
    usage, at = call.result.usage, call.result.at
    state.outcomes[call.id] = Outcome(ending, usage=usage, calls=[summary], ended_at=at)
    state.untold.append(state.background.pop(call.id))
    if not state.turn:
        tell(state)


def ending_of(status: CallStatus, result: str | None) -> r.Ending:
    """A call that failed or was denied has completed too: that is its result."""
    return r.Ending("cancelled", result) if status == "cancelled" else r.Ending("completed")


def tell(state: State) -> None:
    """Add the outcomes that wait to the history."""
    for call in state.untold:
        state.conversation.add(*told(call))
    state.untold.clear()


def told(call: CallState) -> tuple[Entry, r.Label]:
    """The message that says how the call ended."""
    assert call.result
    short = shortened(call.summary())
    summary = replace(short, args=call.args)
    text = f"{outcome_text(short, call.status)} {_NOT_YOURS}"
    message = Message(blocks=[TextBlock(text), *call.result.media])
    denied = (call.id,) if call.status == "denied" else ()
    label = r.Label(call.id, call.result.at, kind="result", call=summary, denied=denied)
    return Entry.of(message), label


def shortened(call: ToolCallSummary) -> ToolCallSummary:
    """As much of the call as is told to a model that did not ask for it."""
    if (more := len(call.result) - MAX_TOLD_CHARS) > 0:
        start = call.result[:MAX_TOLD_CHARS]
        call = replace(call, result=f"{start}\n[{more:,} more characters are not shown.]")
    fits = len(encode(call.args)) <= MAX_TOLD_CHARS
    return call if fits else replace(call, args={"arguments": "Too long to show."})
