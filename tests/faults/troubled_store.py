"""A real store that misbehaves while a file tells it to."""

import asyncio
import random
from contextlib import contextmanager, suppress
from functools import partial

from makaio_adapters.stores import StoreError


@contextmanager
def trouble(directory, kind, amount):
    """Trouble the store that watches this directory, in whichever process it is."""
    path = directory / f"{kind}={amount}"
    path.touch()
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


class TroubledStore:
    """The kinds of trouble, with the meaning of their amounts:

    failing, failing_leases   the share of all calls, or of renewals, that fail
    slow, slow_leases         the seconds that each call, or each renewal, takes
    lost_acks                 the share of appends that are written and then raise
    late_writes               the share of appends that raise and are written afterwards
    """

    durable = True

    def __init__(self, store, directory):
        self._store = store
        self._directory = directory
        self._dice = random.Random(str(directory.name))
        self._late = set()
        self.open, self.close = store.open, store.close

    def __getattr__(self, name):
        return partial(self._call, getattr(self._store, name))

    async def append(self, *args):
        if self._happens("late_writes"):
            self._late.add(task := asyncio.create_task(self._append_later(*args)))
            task.add_done_callback(self._late.discard)
            raise StoreError("the write timed out")
        await self._call(self._store.append, *args)
        if self._happens("lost_acks"):
            raise StoreError("the acknowledgement was lost")

    async def lease(self, *args):
        await self._delay("slow_leases")
        if self._happens("failing_leases"):
            raise StoreError("the renewal failed")
        await self._call(self._store.lease, *args)

    async def _append_later(self, *args):
        await asyncio.sleep(self._dice.uniform(0, 0.3))
        with suppress(StoreError):
            await self._store.append(*args)

    async def _call(self, method, *args, **named):
        await self._delay("slow")
        if self._happens("failing"):
            raise StoreError("the store is away")
        result = await method(*args, **named)
        # What was read may be out of date by the time that it arrives.
        await self._delay("slow")
        return result

    async def _delay(self, kind):
        if seconds := self._amount(kind):
            await asyncio.sleep(seconds / 2 if kind == "slow" else seconds)

    def _happens(self, kind):
        return self._dice.random() < self._amount(kind)

    def _amount(self, kind):
        files = self._directory.glob(f"{kind}=*")
        return max((float(path.name.partition("=")[2]) for path in files), default=0)
