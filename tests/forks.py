"""Processes that are forked from one that has done the slow imports."""

import multiprocessing
import os
import runpy
import sys

# Python keeps one such list, so no other module that pytest imports may set it. A program that runs
# no tests may set its own, as tests.faults.gateways does.
forks = multiprocessing.get_context("forkserver")
forks.set_forkserver_preload(["tests.faults.app", "tests.rules.paths.child", "tests.crash.warm"])


def run_program(path, variables):
    """Run a file as the main program. It prints to the files `stdout` and `stderr` beside it."""
    process = forks.Process(target=_run_as_main, args=(path, variables))
    process.start()
    try:
        process.join(100)
    finally:
        process.kill()
        process.join()
    return process.exitcode


def _run_as_main(path, variables):
    os.chdir(path.parent)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv = [path.name]
    sys.path[:0] = [str(path.parent), *variables["PYTHONPATH"].split(os.pathsep)]
    for name, descriptor in ("stdout", 1), ("stderr", 2):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT), descriptor)
    runpy.run_path(str(path), run_name="__main__")
