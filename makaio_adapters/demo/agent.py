"""A shop's support agent. Its orders are made up, and no money moves."""

import asyncio
from typing import Any, TypedDict

from makaio_adapters import Assistant, Policy, ToolContext, tool
from makaio_contracts import Escalate, ToolApprove


class Order(TypedDict):
    item: str
    price: float
    status: str


ORDERS = {
    1041: Order(item="Electric kettle", price=49, status="delivered"),
    1042: Order(item="Desk lamp", price=85, status="shipped"),
    1043: Order(item="Wool blanket", price=120, status="being packed"),
}
PARCELS = {
    1041: ["Left the warehouse", "Out for delivery", "Delivered to the front door"],
    1042: ["Left the warehouse", "Reached the local depot", "Out for delivery, due by 6 pm"],
    1043: ["Being packed, and due to leave tomorrow"],
}
INSTRUCTIONS = """\
You are the support agent of a shop for home goods. Answer briefly, in Markdown.
Look the orders up before you speak of one. If you cannot tell which is meant, use ask_user.
A manager must approve each refund, so say that it is done only once you have its outcome."""


@tool(read_only=True)
def list_orders() -> dict[int, Order]:
    """The customer's orders, by number. Prices are in dollars."""
    return ORDERS


@tool(read_only=True)
async def track_parcel(order: int, ctx: ToolContext[None]) -> list[str]:
    """Ask the carrier where an order's parcel has been. The latest scan is last."""
    item = _find(order)["item"]
    for step in (f"Finding the parcel: {item}", "Asking the carrier", "Reading its scans"):
        ctx.progress(f"{step}\n")
        await asyncio.sleep(0.5)  # A real carrier takes a while.
    return PARCELS[order]


def refund(order: int, amount: float) -> str:
    """Pay an amount in dollars back to the customer, for one order."""
    price = _find(order)["price"]
    if not 0 < amount <= price:
        raise ValueError(f"The amount must be over $0, and at most the price of ${price}.")
    return f"${amount:.2f} for order {order} is on its way to the customer's card."


@tool(external=True)
def ask_user(question: str) -> None:
    """Ask the customer something that you need to know."""


def _find(order: int) -> Order:
    if order not in ORDERS:
        raise ValueError(f"There is no order {order}.")
    return ORDERS[order]


def refunds_need_a_manager(call: ToolApprove) -> Escalate | None:
    """In the background, the call waits for its answer while the chat goes on."""
    if call.tool_name != "refund":
        return None
    return Escalate("managers", "A manager approves every refund.", background=True)


def support_agent(model: str, **options: Any) -> Assistant:
    """`options` are the adapter's, such as `base_url`."""
    return Assistant(
        model,
        [list_orders, track_parcel, refund, ask_user],
        name="support",
        system_prompt=INSTRUCTIONS,
        approve=Policy(refunds_need_a_manager),
        **options,
    )
