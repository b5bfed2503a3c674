"""Exports that are imported on first use, so that a program loads only the parts that it uses."""

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any


def export_lazily(package: str, homes: Mapping[str, Sequence[str]], rest: str = "") -> None:
    """Give the package these names, listed by the module in it that defines them.

    `rest` is the module that defines every other name in the package's `__all__`.
    """
    namespace = vars(sys.modules[package])
    modules = dict.fromkeys(namespace["__all__"] if rest else (), rest)
    modules |= {name: home for home, names in homes.items() for name in names}

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f".{modules[name]}", package), name)

    namespace.update(__getattr__=find, __dir__=lambda: sorted({*namespace["__all__"], *modules}))
