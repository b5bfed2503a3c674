"""Writes the console's payload types from the contracts and the gateway's routes.

`npm run lint` runs this before `tsc`. The file is not committed, so it is never out of date.
"""

import inspect
import json
from pathlib import Path

from msgspec import inspect as mi

import makaio_contracts as c
from makaio_adapters.gateway import console
from makaio_adapters.gateway.app import OWN_ROUTES
from makaio_contracts.base import SUBJECTS

PATH = Path(console.__file__).with_name("static") / "gateway" / "payloads.d.ts"
PREFACE = """// Written by `python -m tests.console.payload_types`. Do not edit it.

export type Json = Record<string, unknown>;"""
UNIONS = {"Block": c.Block, "Resolution": c.Resolution}
SCALARS = {
    mi.AnyType: "unknown",
    mi.NoneType: "null",
    mi.BoolType: "boolean",
    mi.IntType: "number",
    mi.FloatType: "number",
    mi.StrType: "string",
}


class Declarations:
    """Puts types into TypeScript, and collects an interface for each struct in them."""

    def __init__(self):
        self.interfaces = {}

    def of(self, *types):
        return " | ".join(map(self._type, mi.multi_type_info(types)))

    def _type(self, kind):
        match kind:
            case mi.Metadata():
                return self._type(kind.type)
            case mi.UnionType():
                return " | ".join(map(self._type, kind.types))
            case mi.LiteralType():
                return " | ".join(map(json.dumps, kind.values))
            case mi.CollectionType():
                return f"Array<{self._type(kind.item_type)}>"
            case mi.DictType():
                return f"Record<{self._type(kind.key_type)}, {self._type(kind.value_type)}>"
            case mi.StructType():
                if kind.cls not in self.interfaces:
                    self.interfaces[kind.cls] = ""  # A struct can contain itself.
                    self.interfaces[kind.cls] = self._interface(kind)
                return kind.cls.__name__
        return SCALARS[type(kind)]

    def _interface(self, struct):
        tag = [f"{struct.tag_field}: {json.dumps(struct.tag)}"] if struct.tag_field else []
        fields = [self._field(struct, field) for field in struct.fields]
        about = " ".join((inspect.getdoc(struct.cls) or "").split())
        return f"/** {about} */\n{interface(struct.cls.__name__, [*tag, *fields])}"

    def _field(self, struct, field):
        """A field at its default is left out, so one whose default is `None` is never `null`."""
        kind = self._type(field.type)
        has_plain_default = not field.required and field.default_factory in (
            mi.NODEFAULT,
            list,
            dict,
        )
        if not (struct.cls.__struct_config__.omit_defaults and has_plain_default):
            return f"{field.encode_name}: {kind}"
        sent = kind.removesuffix(" | null") if field.default is None else kind
        return f"{field.encode_name}?: {sent}"


def interface(name, members):
    return "\n".join([f"export interface {name} {{", *(f"  {each};" for each in members), "}"])


def declarations():
    """The text of the file."""
    types = Declarations()
    replies = [
        f'"{route.method} {route.path}": {types.of(*route.replies or [route.types["return"]])}'
        for route in OWN_ROUTES
    ]
    events = [
        f'{{ name: "{cls.subject}"; data: {types.of(cls)} }}'
        for cls in [c.History, *SUBJECTS.values()]
        if issubclass(cls, c.History | c.AgentEvent)
    ]
    unions = [f"export type {name} = {types.of(union)};" for name, union in UNIONS.items()]
    thread_event = "\n  | ".join(["export type ThreadEvent =", *events]) + ";"
    parts = [interface("Replies", replies), thread_event, *unions, *types.interfaces.values()]
    return "\n\n".join([PREFACE, *parts]) + "\n"


if __name__ == "__main__":
    PATH.write_text(declarations(), encoding="utf-8")
