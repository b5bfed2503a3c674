"""How the ids that a client sees follow from those in the history."""

import re
from hashlib import sha256

_EDITED = re.compile(r"~edit_[0-9a-f]{24}\Z")
_ANSWER = "-answer"


def edit_id(client_id: str, previous: str) -> str:
    """The id of the edit after `previous`. The client sends each under its first id."""
    return f"{client_id}~edit_{sha256(previous.encode()).hexdigest()[:24]}"


def client_id(message_id: str) -> str:
    """The id under which the client knows a user's message."""
    return _EDITED.sub("", message_id)


def answer_id(message_id: str) -> str:
    """The id of the one assistant message that holds this message's whole turn."""
    return message_id + _ANSWER


def answered_id(assistant_id: str) -> str | None:
    """The reverse of `answer_id`, or None for an id that the client made up."""
    return assistant_id.removesuffix(_ANSWER) if assistant_id.endswith(_ANSWER) else None
