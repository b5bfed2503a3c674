"""Run by the Python processes that the tests start: conftest.py puts it on `PYTHONPATH`."""

import gc

# With the default, collecting garbage takes an eighth of the tests' CPU time.
gc.set_threshold(50_000)
