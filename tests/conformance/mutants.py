"""Measures the conformance suite: `make mutants` breaks the Ollama example in one place at a time.

A mutant is caught if a case fails. Each runs in a process of its own, up to its first failure.
"""

import argparse
import ast
import copy
import importlib
import logging
import multiprocessing
import sys
import types
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from makaio_conformance.cases import CASES
from makaio_conformance.runner import run_case

SOURCE = Path(__file__).parents[2] / "examples/ollama_adapter/makaio_ollama/__init__.py"
OPPOSITES = {ast.Eq: ast.NotEq, ast.In: ast.NotIn, ast.Is: ast.IsNot}
OPPOSITES |= {after: before for before, after in OPPOSITES.items()}
STATEMENTS = ast.Expr | ast.Assign | ast.AugAssign | ast.Raise | ast.Return
# The lists from which one item at a time is left out.
LISTS = ("elts", "keywords", "cases", "ifs")


def changes(node):
    """The nodes that could stand in place of this one by mistake."""
    match node:
        case ast.Constant(bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(int(value)):
            yield ast.Constant(value + 1)
        case ast.Constant(str(value) | bytes(value)):
            yield ast.Constant(value + ("X" if isinstance(value, str) else b"X"))
        case ast.Compare(ops=[operator]):
            yield changed(node, ops=[OPPOSITES[type(operator)]()])
        case ast.BoolOp(values=values):
            yield from values
        case ast.BinOp(left, _, right):
            yield from (left, right)
        case ast.If() | ast.IfExp():
            yield from (changed(node, test=ast.Constant(value)) for value in (True, False))
        case ast.Dict(keys, values):
            for n in range(len(keys)):
                yield ast.Dict(without(keys, n), without(values, n))
    if isinstance(node, STATEMENTS):
        yield ast.Pass()
    for name in LISTS:
        items = getattr(node, name, ())
        yield from (changed(node, **{name: without(items, n)}) for n in range(len(items)))


def changed(node, **fields):
    twin = copy.copy(node)
    vars(twin).update(fields)
    return twin


def without(items, n):
    return items[:n] + items[n + 1 :]


def mutants(node, line=0):
    """Each copy of `node` with one change, with the line and the code before and after."""
    line = getattr(node, "lineno", line)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return  # A docstring.
    for change in changes(node):
        yield change, (line, node, change)
    for name, value in ast.iter_fields(node):
        if name in ("annotation", "returns"):
            continue
        if isinstance(value, ast.AST):
            for child, about in mutants(value, line):
                yield changed(node, **{name: child}), about
        for n, item in enumerate(value if isinstance(value, list) else ()):
            for child, about in mutants(item, line) if isinstance(item, ast.AST) else ():
                yield changed(node, **{name: [*value[:n], child, *value[n + 1 :]]}), about


def first_failure(code):
    """What first shows the adapter with this code to be wrong, or `None`."""
    logging.disable()
    package = sys.modules["makaio_ollama"] = types.ModuleType("makaio_ollama")
    package.__path__ = [str(SOURCE.parent)]
    try:
        exec(code, vars(package))
        config = importlib.import_module("makaio_ollama.testing").CONFIG
    except Exception:
        return "the import"
    return next((case.name for case in CASES if run_case(case, config).status == "failed"), None)


def caught_by(tree):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(first_failure, ast.unparse(ast.fix_missing_locations(tree))).result()


def brief(node):
    return " ".join(ast.unparse(node).split())[:100]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", nargs="*", type=int, help="change only these lines")
    lines = parser.parse_args().lines
    tree = ast.parse(SOURCE.read_text())
    if failure := caught_by(tree):
        sys.exit(f"Before any change, the example fails {failure}.")
    total = caught = 0
    for mutant, (line, before, after) in mutants(tree):
        if lines and line not in lines:
            continue
        failure = caught_by(mutant)
        total, caught = total + 1, caught + bool(failure)
        verdict = f"caught by {failure}" if failure else "SURVIVED"
        print(f"line {line}, {verdict}: {brief(before)} -> {brief(after)}", flush=True)
    print(f"The suite caught {caught} of {total} mutants.")


if __name__ == "__main__":
    main()
