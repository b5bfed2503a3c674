"""Run by each Python process that the tests start, which conftest.py arranges."""

import gc

# With the default, collecting garbage takes an eighth of the tests' CPU time.
gc.set_threshold(50_000)
