"""An agent's events: stamps ids and `seq` on its events, and publishes those that are heard."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from makaio_adapters.bus import Bus
from makaio_contracts import (
    AgentEvent,
    MessageDelta,
    ReasoningDelta,
    StepFinished,
    StepStarted,
    ToolArgsDelta,
)
from makaio_contracts.semantic import Chunk, ConnectorEvent, ReasoningChunk, SdkEvent, SdkRaw

from ..connector.draft import Listener, Step
from ..state.fold import State

# The message and turn that an event is about.
About = tuple[str | None, str | None]


class AdapterOutlets:
    """Where all of one adapter's agents speak."""

    def __init__(self, bus: Bus, adapter_id: str, adapter_name: str, provider: str) -> None:
        self.bus = bus
        self.provider = provider
        self.adapter_id = adapter_id
        self.adapter_name = adapter_name
        self.namespace = bus.scoped(f"adapter:{adapter_name}")
        self.delta = bus.outlet(MessageDelta)
        self.chunk = self.namespace.outlet(Chunk)
        self.envelope = self.namespace.outlet(SdkEvent)


class EventPublisher(Listener):
    """Publishes one agent's events, and hears its model's responses as they are written."""

    __slots__ = ("answer_tool", "current_turn", "partial", "seq", "session_id", "stage", "state")

    def __init__(self, stage: AdapterOutlets, session_id: str, state: State) -> None:
        self.stage = stage
        self.session_id = session_id
        self.state = state
        self.seq = 0
        self.current_turn: About = (None, None)
        # The text published so far of a response that is not yet journalled.
        self.partial: list[str] = []
        # A call of this tool is the structured answer, and streams as text.
        self.answer_tool: str | None = None

    def ids(self) -> dict[str, Any]:
        """The ids that every event about this agent has."""
        return {
            "agent_id": self.state.agent_id,
            "adapter_id": self.stage.adapter_id,
            "adapter_name": self.stage.adapter_name,
            "session_id": self.session_id,
            "adapter_session_id": self.session_id,
        }

    def stamp(self, about: About) -> dict[str, Any]:
        """The common fields of an `agent.*` event."""
        fields = self.ids()
        fields["message_id"], fields["turn_id"] = about
        fields["epoch"], fields["seq"] = self.state.epoch, self.seq
        return fields

    def publish(
        self, event: type[AgentEvent], about: About | None = None, /, **fields: Any
    ) -> None:
        """Publish an `agent.*` event, by default about the running turn."""
        outlet = self.stage.bus.outlet(event)
        if outlet.heard:
            self.seq += 1
            outlet.send(event(**self.stamp(about or self.current_turn), **fields))

    def publish_local(self, event: type[ConnectorEvent], /, **fields: Any) -> None:
        """Publish a semantic event in the connector's namespace."""
        outlet, envelope = self.stage.namespace.outlet(event), self.stage.envelope
        if outlet.heard or envelope.heard:
            ids = self._connector_ids()
            made: Any = event(**ids, **fields)
            if outlet.heard:
                outlet.send(made)
            if envelope.heard:
                # The envelope skips the codec, and a listener must not reach a call's arguments.
                envelope.send(SdkEvent(**ids, event=made if event.delta else deepcopy(made)))

    def _connector_ids(self) -> dict[str, Any]:
        return {
            "agent_id": self.state.agent_id,
            "adapter_id": self.stage.adapter_id,
            "session_id": self.session_id,
        }

    def text(self, text: str) -> None:
        """The hot path: `say`, spelled out so that it builds nothing but the event."""
        self.partial.append(text)
        stage = self.stage
        if stage.chunk.heard or stage.envelope.heard:
            self.publish_local(Chunk, text=text)
        if stage.delta.heard:
            self.seq = seq = self.seq + 1
            state, session_id = self.state, self.session_id
            message_id, turn_id = self.current_turn
            stage.delta.send(
                MessageDelta(
                    agent_id=state.agent_id,
                    adapter_id=stage.adapter_id,
                    adapter_name=stage.adapter_name,
                    session_id=session_id,
                    adapter_session_id=session_id,
                    message_id=message_id,
                    turn_id=turn_id,
                    epoch=state.epoch,
                    seq=seq,
                    text=text,
                )
            )

    def reasoning(self, text: str) -> None:
        """A piece of reasoning."""
        self.publish_local(ReasoningChunk, content=text)
        self.publish(ReasoningDelta, content=text)

    def arguments(self, call: Step, text: str) -> None:
        """A piece of a call's arguments."""
        if call.name == self.answer_tool:
            self.text(text)
        else:
            self.publish(ToolArgsDelta, tool_call_id=call.id, tool_name=call.name, text=text)

    def step_started(self, step: Step) -> None:
        """A block began."""
        self.publish(StepStarted, step_type=self._kind(step), block_index=step.index)

    def step_finished(self, step: Step) -> None:
        """A block is whole."""
        kind = self._kind(step)
        self.publish(StepFinished, step_type=kind, block_index=step.index, content=step.content)

    def _kind(self, step: Step) -> str:
        return "text" if step.name == self.answer_tool else step.kind

    def tap(self) -> Callable[[bytes], None] | None:
        """Where the provider's raw events go, if anyone listens."""
        outlet = self.stage.namespace.outlet(SdkRaw)
        if not outlet.heard:
            return None
        return lambda data: outlet.send(SdkRaw(**self._connector_ids(), data=data))


class ReasoningOnly(Listener):
    """Passes on only reasoning, for when a hook must see the answer before anyone else."""

    def __init__(self, events: EventPublisher) -> None:
        self._events = events

    def reasoning(self, text: str) -> None:
        """A piece of reasoning."""
        self._events.reasoning(text)
