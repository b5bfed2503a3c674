"""What a route's handler is given: the request, its caller, and the agents."""

from collections.abc import Mapping
from dataclasses import dataclass

from starlette.requests import Request

from .auth import Caller
from .errors import HttpError, as_http_error, forbidden
from .limits import Activity, Limits
from .served import Agent


@dataclass(slots=True)
class Context:
    """One authenticated request."""

    request: Request
    caller: Caller
    limits: Limits
    activity: Activity
    all_agents: Mapping[str, Agent]
    # Set once a message was sent, after which a client must not repeat the request by itself.
    accepted: bool = False

    @property
    def agents(self) -> list[Agent]:
        """The agents that the caller may use."""
        return [agent for name, agent in self.all_agents.items() if self.caller.may_use(name)]

    def agent(self, name: str | None = None) -> Agent:
        """The agent of this name, or the one in the path."""
        name = self.request.path_params["agent"] if name is None else name
        if name not in self.all_agents or not self.caller.may_use(name):
            raise HttpError(404, "unknown_agent", f"There is no agent {name[:64]!r}.")
        return self.all_agents[name]

    def require(self, role: str) -> None:
        """Refuse a caller who lacks the role."""
        if role not in self.caller.roles:
            raise forbidden(f"This needs the role {role}.")

    def refusal(self, error: Exception) -> HttpError:
        """An exception in the words that this caller may read."""
        return as_http_error(error, operator="operator" in self.caller.roles)
