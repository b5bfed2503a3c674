"""The private member of Python that we use, since no public one does the job."""

import subprocess
import sys


def test_register_atexit_runs_while_thread_pools_still_work():
    """For closing an idle `Assistant` at exit."""
    program = """
import threading
from concurrent.futures import ThreadPoolExecutor
threading._register_atexit(lambda: print(ThreadPoolExecutor().submit(str, "ran").result()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "ran\n"
