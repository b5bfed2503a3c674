"""Runs the `before_model` and `before_turn` hooks of the agents above a sub-agent.

An owner's budget or redaction is in such a hook, and must hold when its agent hands work on.
The hook was written for its own agent: it may read `ctx.context["tenant"]` or `ctx.deps.database`.
So it is called with the context of the turn that made the call, which the sub-agent's session
stores in its `parent`, and with the deps that are lent to that turn's message.
"""

import dataclasses
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from typing import Any

from makaio_adapters.bus.callers import GONE, Callers
from makaio_contracts import CallingTurn, Parent

from ..connector.base import ModelRequest
from ..hooks import HookContext, Hooks, SubAgentHooks
from ..state.turn import Turn
from .hook_runner import HookRunner
from .journal import Journal
from .runtime import Runtime


async def before_model_of_callers(
    runtime: Runtime, journal: Journal, turn: Turn | None, request: ModelRequest
) -> ModelRequest:
    """The request, with the history that every caller lets the model see."""
    for above in under_callers(runtime, journal):
        request = await HookRunner(above, journal, turn).before_model(request)
    return request


def under_callers(runtime: Runtime, journal: Journal) -> Iterator[Runtime]:
    """The runtime with the hooks of each caller in place of its own, from the nearest up."""
    if not isinstance(runtime.hooks, SubAgentHooks):
        return
    for adapter_id, hooks in runtime.hooks.of_callers.items():
        caller = _turn_of(adapter_id, journal.state.next_options.parent, journal.key[1])
        call = partial(_call_for, caller, runtime.bus.callers)
        theirs = Hooks(
            before_turn=hooks.before_turn and partial(call, hooks.before_turn),
            before_model=hooks.before_model and partial(call, hooks.before_model),
        )
        yield dataclasses.replace(runtime, hooks=theirs)


def _turn_of(adapter_id: str, parent: Parent | None, own_session: str) -> CallingTurn:
    for each in parent.callers if parent else ():
        if each.adapter_id == adapter_id:
            return each
    # The sub-agent began before its caller had the hook, or was started by a client.
    session_id = parent.session_id if parent else own_session
    return CallingTurn(adapter_id=adapter_id, session_id=session_id)


def _call_for(
    caller: CallingTurn,
    callers: Callers,
    hook: Callable[..., Any],
    own: HookContext,
    value: object,
) -> Any:
    key = caller.adapter_id, caller.session_id
    deps = callers.deps(key, caller.message_id, GONE if caller.own_deps else None)
    # Deps that were given with the answer to a background call are kept under the call's id.
    deps = callers.deps(key, caller.tool_call_id, deps)
    ctx = HookContext(
        agent_id=caller.agent_id,
        session_id=caller.session_id,
        message_id=caller.message_id,
        principal=own.principal,
        context=deepcopy(caller.context),
        active_agent=caller.active_agent,
        deps=deps,
        adapter_id=caller.adapter_id,
        tenant=own.tenant,
    )
    return hook(ctx, value)
