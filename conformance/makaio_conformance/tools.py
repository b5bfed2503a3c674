"""The tools that the cases offer."""

import asyncio
from typing import Any

from makaio_adapters.testing import Hold
from makaio_adapters.tools import tool
from makaio_contracts import Base64Source, ImageBlock, ToolResult

PNG = "iVBORw0KGgo="
IMAGE = ImageBlock(Base64Source(PNG, "image/png"))


class Tools:
    """Tools that record their runs."""

    def __init__(self) -> None:
        self.ran: list[str] = []
        self.hold = Hold()
        self.cancelled = asyncio.Event()

        async def get_weather(city: str) -> str:
            """Weather in a city."""
            self.ran.append(city)
            return f"Sunny in {city}"

        @tool(read_only=True)
        async def wait() -> str:
            """Wait until told to go on."""
            self.ran.append("wait")
            try:
                await self.hold.wait()
            except asyncio.CancelledError:
                self.cancelled.set()
                raise
            return "Waited"

        async def explode() -> str:
            """Fail."""
            self.ran.append("explode")
            raise RuntimeError("The boiler burst")

        @tool(requires_approval=True)
        async def pay(amount: int) -> str:
            """Pay an amount."""
            self.ran.append("pay")
            return f"Paid {amount}"

        async def photograph() -> ToolResult:
            """Take a picture."""
            return ToolResult(success=True, data="Taken", images=[IMAGE])

        self.all: list[Any] = [get_weather, wait, explode, pay, photograph]
