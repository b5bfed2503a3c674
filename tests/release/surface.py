"""Lists what a program written against a release can rely on.

At each release, with every test passing, write the list anew and commit it:

    .venv/bin/python tests/release/surface.py > tests/release/surface.txt

Each line is `kind owner: items`.

    exports  a module's `__all__`
    members  an exported class's documented methods and properties, and its declared attributes
    call     parameters: those before `*` can be passed by position, and `name=` is optional
    subject  the types of its payload and its reply
    payload  fields by their names on the wire; `name=value` is a value that a field takes
    command  flags, the environment variables behind them, and arguments by position
"""

import inspect
from importlib import import_module
from pathlib import Path

import msgspec
import typer.main

from makaio_adapters.cli.app import app
from makaio_contracts import SUBJECTS

PACKAGES = ("makaio_adapters", "makaio_contracts", "makaio_conformance")
# The docs say that these may change, so only their names are listed.
PROVISIONAL = {
    "OpenAIAgent",
    "OpenAIConnector",
    "OpenAIConnectorSession",
    "OpenAIConnectorTurn",
    "OpenAISessionConfig",
    "UserMessageQueue",
}


def surface(modules):
    """Each line's items, by its `kind owner`."""
    lines = {}
    for module in modules:
        lines.update(_exports(module))
    lines.update(_subjects())
    lines.update(_commands("makaio", typer.main.get_command(app)))
    return {owner: items for owner, items in lines.items() if items}


def public_modules():
    for package in PACKAGES:
        root = Path(import_module(package).__file__).parent
        for path in sorted(root.rglob("*.py")):
            if "\n__all__ = " in path.read_text():
                parts = path.relative_to(root.parent).with_suffix("").parts
                yield ".".join(parts).removesuffix(".__init__")


def dump(lines):
    """The lines as text. A line that repeats another, as a re-export's does, names that one."""
    first, text = {}, ""
    for owner, items in sorted(lines.items(), key=lambda line: _order(line[0])):
        kind, name = owner.split(" ", 1)
        same = first.setdefault((kind, *name.split(".")[-1:], *items), name)
        listed = " ".join(items)
        text += f"{owner}: {listed if same == name or len(listed) < 60 else f'as {same}'}\n"
    return text


def parse(text):
    lines = {}
    for line in text.splitlines():
        owner, items = line.split(": ")
        kind, items = owner.split()[0], items.split()
        lines[owner] = lines[f"{kind} {items[1]}"] if items[0] == "as" else items
    return lines


def losses(released, today):
    """A sentence for each thing in `released` that `today` lacks."""
    found = []
    for owner, items in released.items():
        lacking = _lost_parameters if owner.startswith("call ") else _lost_items
        found += [f"{owner}: {loss}" for loss in lacking(items, today.get(owner, []))]
    return found


def _lost_items(released, today):
    return [f"{item} is gone" for item in released if item not in today]


def _lost_parameters(released, today):
    places = {item.rstrip("="): place for place, item in enumerate(_positional(today))}
    for place, item in enumerate(released):
        name = item.rstrip("=")
        if item == "*":
            continue
        if name not in today and f"{name}=" not in today:
            yield f"{name} is gone"
        elif item != name and item not in today:
            yield f"{name} is now required"
        elif item in _positional(released) and places.get(name) != place:
            yield f"{name} has moved"


def _positional(items):
    stars = [place for place, item in enumerate(items) if item.startswith("*")]
    return items[: min(stars, default=None)]


def _order(owner):
    kind, name = owner.split(" ", 1)
    return kind if kind in ("command", "payload", "subject") else "", name, kind != "exports"


def _exports(module_name):
    module = import_module(module_name)
    names = [name for name in module.__all__ if hasattr(module, name)]
    yield f"exports {module_name}", sorted(names)
    for name in set(names) - PROVISIONAL:
        path, thing = f"{module_name}.{name}", getattr(module, name)
        if not (_is_ours(thing) and (inspect.isclass(thing) or inspect.isfunction(thing))):
            continue
        yield f"call {path}", _parameters(thing)
        if inspect.isclass(thing):
            members = _members(thing)
            yield f"members {path}", members
            for member in members:
                if inspect.isroutine(method := getattr(thing, member, None)) and callable(method):
                    yield f"call {path}.{member}", _parameters(method)


def _is_ours(thing):
    return getattr(thing, "__module__", "").startswith(PACKAGES)


def _members(cls):
    names = set()
    for base in filter(_is_ours, cls.__mro__):
        # A struct's fields are on its `call` line.
        if not issubclass(base, msgspec.Struct):
            names |= inspect.get_annotations(base).keys()
        for name, member in vars(base).items():
            described = inspect.isroutine(member) or isinstance(member, property)
            if inspect.isclass(member) or (described and member.__doc__):
                names.add(name)
    return sorted(name for name in names if not name.startswith("_"))


def _parameters(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # An exception or a TypedDict, with a built-in constructor.
        return []
    items = []
    for each in parameters:
        if each.name == "self" or each.name.startswith("_"):
            continue
        if each.kind is each.KEYWORD_ONLY and items == _positional(items):
            items.append("*")
        stars = {each.VAR_POSITIONAL: "*args", each.VAR_KEYWORD: "**kwargs"}
        items.append(stars.get(each.kind) or each.name + "=" * (each.default is not each.empty))
    return items


def _subjects():
    import_module("makaio_contracts.semantic")
    seen = set()
    for subject, cls in SUBJECTS.items():
        if _is_ours(cls):
            payload = [*_alternatives(msgspec.inspect.type_info(cls))]
            reply = [*_alternatives(msgspec.inspect.type_info(getattr(cls, "response", None)))]
            structs = [each for each in payload + reply if hasattr(each, "fields")]
            yield f"subject {subject}", [struct.cls.__name__ for struct in structs]
            for struct in structs:
                yield from _payloads(struct, seen)


def _payloads(struct, seen):
    if struct.cls in seen:
        return
    seen.add(struct.cls)
    items = [f"{struct.tag_field}={struct.tag}"] if struct.tag else []
    for field in struct.fields:
        items.append(field.encode_name)
        for each in _alternatives(field.type):
            if isinstance(each, msgspec.inspect.StructType):
                yield from _payloads(each, seen)
            elif isinstance(each, msgspec.inspect.LiteralType):
                items += [f"{field.encode_name}={value}" for value in each.values]
    yield f"payload {struct.cls.__name__}", items


def _alternatives(info):
    """The types inside unions, collections and annotations."""
    single = [getattr(info, name, None) for name in ("type", "item_type", "value_type")]
    if inner := [*getattr(info, "types", ()), *filter(None, single)]:
        for each in inner:
            yield from _alternatives(each)
    else:
        yield info


def _commands(path, command):
    subcommands = getattr(command, "commands", {})
    items = sorted(subcommands)
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    items += [f"<argument{place}>" for place in range(1, len(arguments) + 1)]
    for option in command.params:
        if option not in arguments:
            items += option.opts + option.secondary_opts
            items += [f"${option.envvar}"] if option.envvar else []
    yield f"command {path}", items
    for name, subcommand in subcommands.items():
        yield from _commands(f"{path} {name}", subcommand)


if __name__ == "__main__":
    print(dump(surface(public_modules())), end="")
