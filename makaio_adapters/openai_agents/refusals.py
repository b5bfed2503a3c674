"""Refuses what is set on the SDK's objects and would have no effect here."""

import dataclasses
from collections.abc import Collection
from typing import Any, NoReturn

from pydantic import BaseModel


def refuse(where: str, name: str, advice: str = "") -> NoReturn:
    """Raise the error that names what cannot be honoured."""
    raise ValueError(f"adopt cannot honour `{name}` of {where}. {advice}".strip())


def refuse_others(where: str, source: Any, honoured: Collection[str]) -> None:
    """Every other public field must have its default, so a later SDK's new ones are refused too."""
    values = dict(source) if isinstance(source, BaseModel) else vars(source)
    defaults = _defaults(source)
    for name, value in values.items():
        if not (name.startswith("_") or name in honoured or value == defaults.get(name)):
            refuse(where, name)


def _defaults(source: Any) -> dict[str, object]:
    if isinstance(source, BaseModel):
        return {name: each.default for name, each in type(source).model_fields.items()}
    return {
        each.name: each.default_factory() if callable(each.default_factory) else each.default
        for each in dataclasses.fields(source)
    }
