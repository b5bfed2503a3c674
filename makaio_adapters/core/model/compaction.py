"""Has the model summarise the start of a long history.

A history may outgrow the model's window, and so be too long even to summarise in one request. It is
therefore read in parts, each sent with the summary so far. A turn asks for this with `make_room`,
and `agent.compact` with `keep_turns`. The history may change meanwhile, as in a rewind, so a
summary is journalled only if the messages that it covers are still the same. No message is removed:
`summaries.py` chooses what a summary covers, and `view.py` sends it in their place.
"""

import asyncio

from msgspec.structs import replace

from makaio_adapters.bus import BusError
from makaio_adapters.ids import now
from makaio_adapters.log import logger

from ..attachments import decode_ahead
from ..connector.base import ModelRequest
from ..connector.estimate import tokens
from ..connector.table import Route
from ..errors import ProviderError, TurnError
from ..history import Entry
from ..session.journal import Journal
from ..session.runtime import Runtime
from ..state import records as r
from ..state.conversation import Conversation
from ..state.turn import Turn
from ..state.withheld import as_sent
from ..waiting import Deadline
from . import summaries
from .access import ModelAccess
from .build_request import conversation_id
from .fallback import Fallback
from .frames import for_model

# If a request of this size overflows, a smaller one would say too little to be of use.
_MIN_PART_TOKENS = 100


class Compactor:
    """Writes one session's summaries, one at a time."""

    __slots__ = ("_journal", "_lock", "_requests", "_runtime", "_state")

    def __init__(self, runtime: Runtime, journal: Journal) -> None:
        self._runtime = runtime
        self._journal = journal
        self._state = journal.state
        self._lock = asyncio.Lock()
        # One for each `agent.compact` in progress.
        self._requests: list[Deadline] = []

    @property
    def requested(self) -> bool:
        """Whether an `agent.compact` is in progress."""
        return bool(self._requests)

    async def keep_turns(self, keep: int) -> str | None:
        """Summarise all but the last turns, beside any turn that runs. Returns the summary."""
        self._requests.append(deadline := Deadline(None))
        try:
            async with deadline.scope, self._lock:
                end = summaries.end_keeping_turns(self._state, keep)
                access = ModelAccess(self._runtime, self._journal, None, None)
                fallback = Fallback(self._runtime.models, access)
                return await self._compact(end, None, fallback) if end else None
        except TimeoutError:
            message = "The agent was interrupted, stopped or unloaded. Nothing was compacted."
            raise BusError("cancelled", message) from None
        finally:
            self._requests.remove(deadline)

    def cancel(self) -> None:
        """Cancel each `agent.compact`."""
        for deadline in self._requests:
            deadline.cancel()

    async def stop(self) -> None:
        """Cancel each `agent.compact`, and wait until its usage is written."""
        while self._requests:
            self.cancel()
            await asyncio.sleep(0)
            async with self._lock:
                pass

    async def make_room(self, turn: Turn, room: int, fallback: Fallback) -> bool:
        """Summarise all but a quarter of `room` tokens. False means that it failed."""
        async with self._lock:
            conversation, keep = self._state.conversation, room // 4
            # Otherwise a summary that fills the room alone would be written anew at every step.
            if summaries.unsummarised_tokens(conversation) <= keep:
                return True
            try:
                if end := summaries.end_keeping_tokens(conversation, turn.message_at or 0, keep):
                    await self._compact(end, turn, fallback)
            except TurnError as error:
                session_id = self._journal.key[1]
                logger(session_id=session_id).warning("A compaction failed", error=str(error))
                return False
            return True

    async def _compact(self, end: int, turn: Turn | None, fallback: Fallback) -> str:
        conversation = self._state.conversation
        start = conversation.summarised
        covered, started_at = _between(conversation, start, end), now()
        through, whole = conversation.labels[end - 1].id, conversation.entries[start:end]
        earlier = [as_sent(each.entry) for _, each in conversation.summaries[-1:]]
        entries = [as_sent(entry) for entry in whole if entry.role != "system"]
        await decode_ahead(entries)
        text, route = await self._summarise(earlier, entries, turn, fallback)
        latest = self._state.conversation
        if latest.summarised != start or covered != _between(latest, start, end):
            message = "The history was changed while it was summarised. Nothing was compacted."
            raise BusError("cancelled", message)
        summary = r.Summary(through, summaries.summary_entry(text))
        self._journal.write(r.Compacted(summary, route.id, started_at, route.connector.provider))
        return text

    async def _summarise(
        self, earlier: list[Entry], entries: list[Entry], turn: Turn | None, fallback: Fallback
    ) -> tuple[str, Route]:
        """Go through the entries in parts that a model takes, each with the summary so far."""
        text = ""

        async def all_parts(route: Route) -> tuple[str, Route]:
            # What one model has summarised is kept, so a fallback goes on from there.
            nonlocal text, earlier, entries
            size = self._part_size(route)
            while entries:
                count = summaries.first_part(entries, size) if size else len(entries)
                part = [*earlier, *entries[:count]]
                try:
                    text = await self._ask(fallback.access, route.id, part, size, turn)
                except ProviderError as error:
                    sent = sum(map(tokens, part))
                    size = min(size or sent, sent) // 2
                    if error.category != "context_overflow" or size < _MIN_PART_TOKENS // 2:
                        raise
                else:
                    earlier, entries = [summaries.summary_entry(text)], entries[count:]
            return text, route

        return await fallback.first_answer(self._state.model, all_parts)

    def _part_size(self, route: Route) -> int | None:
        """How many tokens of the history to summarise in one request, if any limit is known."""
        state, limits = self._state, self._state.limits
        # Only half of these, since the summary so far and the answer need room too.
        hard = limits.max_input_tokens, route.client.window(route.name)
        known = limits.compact_at_tokens, state.history_limits.get(route.id)
        sizes = [*(each // 2 for each in hard if each), *filter(None, known)]
        return max(min(sizes), _MIN_PART_TOKENS) if sizes else None

    async def _ask(
        self,
        access: ModelAccess,
        model: str,
        part: list[Entry],
        size: int | None,
        turn: Turn | None,
    ) -> str:
        journal = self._journal
        await journal.sync()
        if turn:
            turn.check(self._state.limits)
        request = ModelRequest(
            model=model,
            system=summaries.INSTRUCTION,
            history=[for_model(entry) for entry in part],
            conversation_id=conversation_id(journal.key),
        )

        def as_transcript(seen: ModelRequest) -> ModelRequest:
            return replace(seen, history=[summaries.transcript_message(seen.history, size)])

        # The hooks see the messages in their usual form, before they become a transcript.
        response = await access.ask(request, rewrite=as_transcript)
        text = response.entry.text.strip()
        if not text or response.finish_reason != "stop":
            why = f"it ended with {response.finish_reason!r}" if text else "it was empty"
            raise TurnError("invalid_output", f"The model's summary is unusable: {why}.")
        return text


def _between(conversation: Conversation, start: int, end: int) -> list[tuple[str, Entry | None]]:
    """What must be unchanged when a summary is stored. A background call's note may change."""
    both = zip(conversation.labels[start:end], conversation.entries[start:end], strict=True)
    return [(label.id, None if label.background else entry) for label, entry in both]
