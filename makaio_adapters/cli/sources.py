"""Finding the user's Python: `module`, `module:object`, `file.py` or `file.py:object`."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from makaio_adapters.tools import Tool

from .errors import BadInput


def load_object(source: str) -> Any:
    """The module, or the object in it."""
    where, _, name = source.rpartition(":")
    if not name.isidentifier() or not where:
        where, name = source, ""
    try:
        module = _import_file(Path(where)) if _is_file(where) else _import_module(where)
    except (Exception, SystemExit) as error:
        raise BadInput(f"{where} cannot be loaded: {_cause(error)}") from error
    if name and not hasattr(module, name):
        raise BadInput(f"{where} has nothing named {name!r}.")
    return getattr(module, name) if name else module


def tools_in(found: Any, source: str) -> list[Tool]:
    """The tools in a module or a list, or the one tool."""
    if isinstance(found, ModuleType):
        found = _public(found)
    try:
        tools = [Tool.of(each) for each in (found if isinstance(found, list | tuple) else [found])]
    except TypeError as error:
        hint = "Start a helper's name with _, or list the tools in __all__."
        raise BadInput(f"{source}: {error} {hint}") from None
    if not tools:
        raise BadInput(f"{source} defines no public function.")
    return tools


def _public(module: ModuleType) -> list[Any]:
    """What `__all__` names, or else the public functions that were not merely imported."""
    listed = getattr(module, "__all__", None)
    found = [
        value
        for name, value in vars(module).items()
        if (not name.startswith("_") if listed is None else name in listed)
        if isinstance(value, Tool)
        or (inspect.isroutine(value) and (listed or value.__module__ == module.__name__))
    ]
    return list({id(value): value for value in found}.values())


def _is_file(where: str) -> bool:
    return where.endswith(".py") or "/" in where


def _import_module(name: str) -> ModuleType:
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    path = path.resolve(strict=True)
    # Named by its path, so that a `tools.py` or a `json.py` takes no other module's place.
    name = str(path.with_suffix("")).replace(".", "_")
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    if not (spec and spec.loader):
        raise ImportError("it is not a Python file")
    # Its neighbours can be imported, as when it is run. They come last, to shadow nothing.
    sys.path.append(str(path.parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _cause(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if frame.name == "<module>"]
    place = f" ({ours[-1].filename}, line {ours[-1].lineno})" if ours else ""
    return f"{type(error).__name__}: {error}{place}"
