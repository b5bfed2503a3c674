"""Reading a function: its names, its annotations, and a JSON Schema for its arguments."""

import inspect
import re
from collections.abc import Callable, Iterator
from functools import partial
from inspect import Parameter
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import msgspec

from makaio_contracts.base import Json

from .context import ToolContext
from .effort import FEW_BYTES, FEW_STEPS, MAX_STEPS, is_flat, within
from .schema import Schema
from .schema.budget import in_thread, on_loop
from .schema.wording import word_faults

Function = Callable[..., Any]

# pydantic lists all of its errors or none, and holds the GIL meanwhile.
_MOST_ERRORS_LISTED = 2000

# A decimal with over 15 significant digits, which a JSON number would round.
_LONG_DECIMAL = r"^-?[0.]*[1-9][.]?([0-9][.]?){14,}[1-9][0.]*$"

# Where a docstring describes parameters: Google and Sphinx style, and then NumPy's.
_PARAMETERS = re.compile(
    r"^(?:Args:|Arguments:|Parameters:|:param |:type ).*(?:\n(?: .*|$))*\n?"
    r"|^Parameters\n-+$(?:\n(?!.+\n-+$).*)*\n?",
    re.MULTILINE,
)


def layers(fn: Any) -> Iterator[Any]:
    """`fn`, and then what each partial or decorator around it wraps."""
    while fn is not None:
        yield fn
        fn = fn.func if isinstance(fn, partial) else getattr(fn, "__wrapped__", None)


def _partials(fn: Function) -> list[partial[Any]]:
    return [layer for layer in layers(fn) if isinstance(layer, partial)]


def _source(fn: Function, attribute: str) -> Any:
    """The outermost layer that was given this attribute, and did not just copy it."""
    *outer, inner = layers(fn)
    for layer, wrapped in zip(outer, [*outer[1:], inner], strict=False):
        if isinstance(layer, partial):
            if attribute in vars(layer):
                return layer
        elif inspect.isroutine(layer) or attribute in getattr(layer, "__dict__", ()):
            own = getattr(layer, attribute, None)
            # A wrapper of something that has no name, such as a partial, keeps its `def`'s.
            given = getattr(getattr(layer, "__code__", None), "co_name", None)
            if own and own != getattr(wrapped, attribute, given):
                return layer
    return inner


def name_of(fn: Function) -> str:
    """A function's name, or a callable object's class's."""
    source = _source(fn, "__name__")
    return getattr(source, "__name__", type(source).__name__)


def parameters(fn: Function) -> list[Parameter]:
    """The parameters left to fill. A context's annotation is plain `ToolContext`."""
    *_, inner = layers(fn)
    owner = inner if inspect.isroutine(inner) else type(inner).__call__
    scope = getattr(inspect.unwrap(owner), "__globals__", {})
    fixed = _fixed(fn)
    if partials := _partials(fn):
        # After `update_wrapper`, `inspect` looks through a partial and misses what it has bound.
        fn = partial(partials[0].func, *partials[0].args)
    return [
        each.replace(annotation=_resolve(each, scope))
        for each in inspect.signature(fn).parameters.values()
        if each.name not in fixed and each.kind is not Parameter.VAR_POSITIONAL
    ]


def _fixed(fn: Function) -> set[str]:
    """The keywords that a partial has bound. A model must not see or replace them."""
    return {name for each in _partials(fn) for name in each.keywords}


def _resolve(parameter: Parameter, scope: Json) -> Any:
    hint = Any if parameter.annotation is Parameter.empty else parameter.annotation
    # By name first, since `Deps` in `ToolContext[Deps]` may exist only for the type checker.
    if isinstance(hint, str) and hint.partition("[")[0].rpartition(".")[2] == "ToolContext":
        return ToolContext
    try:
        holder = SimpleNamespace(__annotations__={"hint": hint})
        hint = get_type_hints(holder, scope, include_extras=True)["hint"]
    except NameError as error:
        raise TypeError(
            f"the annotation of {parameter.name!r} cannot be resolved ({error}). "
            "Define or import that name at the top level of the module."
        ) from None
    return ToolContext if _is_context(hint) else hint


def _is_context(hint: Any) -> bool:
    hint = getattr(hint, "__value__", hint)  # An alias made by a `type` statement.
    origin = get_origin(hint)
    if origin in (Union, UnionType, Annotated):
        return any(map(_is_context, get_args(hint)))
    return (origin or hint) is ToolContext


class Signature:
    """A function's parameters as a pydantic model, which validates without calling it."""

    def __init__(self, fn: Function, descriptions: dict[str, str]) -> None:
        import pydantic
        from pydantic.fields import FieldInfo

        self._fn = fn
        found = parameters(fn)
        rest = found.pop() if found and found[-1].kind is Parameter.VAR_KEYWORD else None
        # Fields get neutral names and aliases, since pydantic reserves `_x`, `schema` and others.
        self._parameters = {f"p{index}": each for index, each in enumerate(found)}
        self._reserved = _fixed(fn) | {each.name for each in found}
        # Those with a plain default, as opposed to none or a `Field(...)`.
        self._defaulted = {
            field
            for field, each in self._parameters.items()
            if each.default is not Parameter.empty and not isinstance(each.default, FieldInfo)
        }
        fields: Json = {
            field: _field(each)
            for field, each in self._parameters.items()
            if each.annotation is not ToolContext
        }
        if rest:
            fields["__pydantic_extra__"] = dict[str, rest.annotation]  # type: ignore[name-defined]
        config = pydantic.ConfigDict(extra="allow" if rest else "forbid")
        try:
            self._model = pydantic.create_model("Arguments", __config__=config, **fields)
            self.schema = _schema_of(self._model, descriptions)
        except pydantic.PydanticUserError as error:
            raise TypeError(
                f"pydantic cannot read a parameter's type ({error.message.partition('. ')[0]}). "
                "An object that is not JSON goes in the toolset's deps, for a ToolContext."
            ) from None
        self._flat = is_flat(self.schema)

    def validate(self, arguments: Json) -> Any:
        """The arguments as the function's types. Raises `ValueError`. Not for the event loop."""
        if not within(MAX_STEPS, self.schema, arguments):
            raise ValueError(
                f"checking them would take over {MAX_STEPS:,} steps. "
                "Send fewer values, or nest them less deeply."
            )
        return self._parse(arguments)

    def _parse(self, arguments: Json) -> Any:
        try:
            # As JSON, so that a strict model still takes a date as a string.
            return self._model.model_validate_json(msgspec.json.encode(arguments))
        except ValueError as error:
            from pydantic import ValidationError

            if not isinstance(error, ValidationError):
                raise
            if error.error_count() > _MOST_ERRORS_LISTED:
                fault = Schema(self.schema).fault(arguments)
                raise ValueError(fault or f"{error.error_count():,} values are invalid") from None
            errors = error.errors(include_url=False, include_context=False, include_input=False)
            raise ValueError(word_faults((e["loc"], e["msg"]) for e in errors)) from None

    async def bind(self, arguments: Json, ctx: ToolContext[Any]) -> Callable[[], Any]:
        """The call, ready to make. Raises `ValueError` for arguments that do not fit."""
        small = self._flat and len(msgspec.json.encode(arguments)) <= FEW_BYTES
        if small or within(FEW_STEPS, self.schema, arguments):
            parsed = await on_loop(partial(self._parse, arguments))
        else:
            parsed = await in_thread(partial(self.validate, arguments))
        positional, named = [], dict(parsed.model_extra or ())
        if taken := self._reserved.intersection(named):
            raise ValueError(f"{min(taken)}: this argument cannot be set")
        for field, each in self._parameters.items():
            if each.annotation is ToolContext:
                value = ctx
            elif field not in self._defaulted or field in parsed.model_fields_set:
                value = getattr(parsed, field)
            else:
                value = each.default  # The very object, where pydantic would give a copy.
            if each.kind is Parameter.POSITIONAL_ONLY:
                positional.append(value)
            else:
                named[each.name] = value
        return partial(self._fn, *positional, **named)


def _field(parameter: Parameter) -> Any:
    from pydantic import Field

    hint = parameter.annotation
    kind, *extras = get_args(hint) if get_origin(hint) is Annotated else [hint]
    note = next((each for each in extras if isinstance(each, str)), None)
    # Ours comes first, so that the author's own alias or description wins.
    hint = Annotated[kind, Field(alias=parameter.name, description=note), *extras]
    return hint if parameter.default is Parameter.empty else (hint, parameter.default)


def _schema_of(model: Any, descriptions: dict[str, str]) -> Json:
    from pydantic.json_schema import GenerateJsonSchema

    class Terse(GenerateJsonSchema):
        ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

        def field_title_should_be_set(self, schema: object) -> bool:
            return False

        def decimal_schema(self, schema: Any) -> Json:
            """Any other text is mended to a number, so that a guard can compare it."""
            number, _ = super().decimal_schema(schema)["anyOf"]
            number.pop("multipleOf", None)  # As floats, 19.99 is no multiple of 0.01.
            return {"anyOf": [number, {"type": "string", "pattern": _LONG_DECIMAL}]}

    schema: Json = model.model_json_schema(schema_generator=Terse)
    del schema["title"]
    for name in descriptions.keys() & schema["properties"].keys():
        schema["properties"][name].setdefault("description", descriptions[name])
    return schema


def documentation(fn: Function) -> tuple[str, dict[str, str]]:
    """The docstring without its parameters, and what it says of each of those."""
    source = _source(fn, "__doc__")
    if (called := type(source).__call__).__doc__ and inspect.isfunction(called):
        source = called
    if not (text := inspect.getdoc(source)) or "\n" not in text:
        return text or "", {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    described = {each.arg_name: each.description for each in parsed.params if each.description}
    # The parser's own description would lose all that follows the parameters, such as a warning.
    return (_PARAMETERS.sub("", text).strip() if described else text), described
