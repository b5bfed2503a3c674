"""A program for the OpenAI Agents SDK, which knows nothing of this library."""

from agents import Agent, function_tool, handoff


def note(text):
    with open("effects", "a") as file:
        print(text, file=file)


@function_tool(needs_approval=True)
def refund(amount: int) -> str:
    """Pay money back."""
    note(f"refund {amount}")
    return f"Refunded {amount}."


billing = Agent(name="Billing Agent", instructions="Handle refunds.", tools=[refund])
triage = Agent(
    name="Triage",
    instructions="Find the right agent.",
    model="scripted",
    handoffs=[handoff(billing, on_handoff=lambda ctx: note("handoff"))],
)
billing.handoffs.append(triage)
