"""Each process's index of an adapter's sessions, which answers `find` and the lists.

A stream can be read only by subject or by sequence, so it cannot say which sessions are parked or
due. Each append therefore carries a summary in a header. Before each query, a process reads the
headers that are new since its last query into an index in memory.
"""

import asyncio
import time
from contextlib import aclosing, suppress

from nats.aio.msg import Msg

from ..index import Index
from .api import JetStream, Stored
from .messages import read_summary, token


class SessionIndex:
    """An index of one adapter's sessions, made from the headers of its messages."""

    def __init__(self, js: JetStream, stream: str, adapter_id: str) -> None:
        self._js = js
        self._stream = stream
        self._subject = f"{stream}.log.{token(adapter_id)}.*"
        self._index: Index = Index()
        self._seq = 0
        self._updated_at = float("-inf")
        self._lock = asyncio.Lock()

    async def current(self) -> Index:
        """The index, with every append that was acknowledged before this call."""
        asked = time.monotonic()
        async with self._lock:
            # Callers that queued during one update share the next update.
            if self._updated_at <= asked:
                began = time.monotonic()
                await self._update()
                self._updated_at = began
        return self._index

    async def _update(self) -> None:
        last = await self._js.get(self._stream, last_by_subj=self._subject) or Stored(0)
        if last.seq < self._seq:
            # The stream was purged, or restored from a backup.
            self._index, self._seq = Index(), 0
        # The first scan reads bodies too, for the summaries that do not say if a session stopped.
        config = {"headers_only": True} if self._seq else {"deliver_policy": "last_per_subject"}
        scan = self._js.scan(self._stream, self._subject, self._seq, last.seq, **config)
        async with aclosing(scan) as batches:
            async for batch in batches:
                for self._seq, message in batch:
                    self._apply(message)

    def _apply(self, message: Msg) -> None:
        # A message that is not ours is reported when its session is read.
        with suppress(KeyError, ValueError, RecursionError):
            summary = read_summary(message)
            if summary.agent_id:
                self._index.put(summary)
            else:
                self._index.drop(summary.session_id)
