"""The same agent on each runtime.

Each module has `connect(url)`, which gives a `Converse`. Those that can store each step also take
a database's URL, and those that can serve AG-UI have `agui(url)`, which gives an ASGI app.
"""

from collections.abc import Awaitable, Callable, Sequence
from importlib import metadata

from ..processes import Missing

Hear = Callable[[str], object]
# One conversation: ask each prompt in turn, and pass on every piece of text as it comes.
Converse = Callable[[Sequence[str], Hear], Awaitable[None]]

OURS, FLOOR = "makaio", "floor"
# Modules of this package, and the distributions that they measure.
PEERS = {
    "openai_agents": "openai-agents",
    "pydantic_ai": "pydantic-ai-slim",
    "langgraph": "langgraph",
}
LABELS = {OURS: "makaio-adapters", FLOOR: "no framework", **PEERS}
AGUI_PATH = "/agents/bench/ag-ui"
TOKEN = "bench"


def title(name: str) -> str:
    """A contender's label, with a peer's version. Raises `Missing` if it is not installed."""
    try:
        return f"{PEERS[name]} {metadata.version(PEERS[name])}" if name in PEERS else LABELS[name]
    except metadata.PackageNotFoundError:
        raise Missing(f"{PEERS[name]} is not installed. See benchmarks/requirements.txt.") from None
