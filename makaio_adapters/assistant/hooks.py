"""An assistant's hooks: the application's, with `ctx.deps` and with the instructions added."""

import inspect
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import fields, replace
from functools import wraps
from typing import Any

from makaio_adapters.core.hooks import HookContext, Hooks, Plan
from makaio_adapters.tools.deps import DepsSource
from makaio_contracts import CallContext

_Hook = Callable[..., Any]


def hooks_of(given: Hooks | None, instructions: _Hook | None, deps: DepsSource, name: str) -> Hooks:
    """The hooks for the adapter."""
    if not isinstance(hooks := given or Hooks(), Hooks):
        raise TypeError(f"hooks is a Hooks(before_turn=..., ...), not {given!r}.")
    if instructions:
        hooks = replace(hooks, plan=_planning(instructions, hooks.plan))
    if deps.shared is None and deps.make is None:
        return hooks
    named = {each.name: getattr(hooks, each.name) for each in fields(hooks)}
    return Hooks(**{key: hook and _with_deps(hook, deps, name) for key, hook in named.items()})


async def result_of(fn: _Hook, *args: object) -> Any:
    """What a plain or async function returns."""
    result = fn(*args)
    return await result if inspect.isawaitable(result) else result


def _planning(instructions: _Hook, hook: _Hook | None) -> _Hook:
    @wraps(hook or instructions)
    async def plan(ctx: HookContext) -> Any:
        if not isinstance(text := await result_of(instructions, ctx), str):
            name = getattr(instructions, "__name__", "function")
            raise TypeError(f"the system_prompt {name} returned {type(text).__name__}, not text")
        planned = await result_of(hook, ctx) if hook else None
        if planned is None:
            return Plan(instructions=text)
        if isinstance(planned, Plan):
            return replace(planned, instructions=f"{text}\n\n{planned.instructions or ''}".strip())
        return planned  # The adapter says what is wrong with it.

    return plan


def _with_deps(hook: _Hook, source: DepsSource, adapter_id: str) -> _Hook:
    @wraps(hook)
    async def call(ctx: HookContext, *values: object) -> Any:
        about = CallContext(
            adapter_id=adapter_id,
            agent_id=ctx.agent_id,
            session_id=ctx.session_id,
            principal=ctx.principal,
            context=ctx.context,
        )
        async with AsyncExitStack() as stack:
            try:
                # Reading `ctx.deps` would raise if the message's own are gone.
                deps = await stack.enter_async_context(source.open(about, vars(ctx)["deps"]))
            except Exception as error:
                # The turn's error names only the hook, which has not run.
                raise RuntimeError(f"deps_for raised {type(error).__name__}: {error}") from error
            return await result_of(hook, replace(ctx, deps=deps), *values)

    return call
