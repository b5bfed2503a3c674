"""Our prompts in the protocol's form, and the agent's answers in ours. No I/O.

Whatever an agent sends may have any shape, so each reader here takes a wrong one as missing.
"""

from collections.abc import Iterable

import makaio_contracts as c
from makaio_adapters.core import FinishReason, ProviderError
from makaio_contracts import Json

_FINISH_REASONS: dict[str, FinishReason] = {
    "end_turn": "stop",
    "max_tokens": "length",
    "refusal": "refusal",
}


def object_at(message: Json, key: str) -> Json:
    return value if isinstance(value := message.get(key), dict) else {}


def objects_at(message: Json, key: str) -> list[Json]:
    values = message.get(key)
    return [each for each in values if isinstance(each, dict)] if isinstance(values, list) else []


def text(content: str) -> Json:
    return {"type": "text", "text": content}


def text_in(update: Json) -> str:
    return value if isinstance(value := object_at(update, "content").get("text"), str) else ""


def instructions(system_prompt: str) -> Json:
    """A system prompt, as the start of a message."""
    if not system_prompt:
        return text("The instructions that you were given earlier no longer apply.\n\n")
    heading = "Follow these instructions from now on, in place of any that an earlier message gave."
    return text(f"{heading}\n<instructions>\n{system_prompt}\n</instructions>\n\n")


def prompt(
    blocks: Iterable[c.TextBlock | c.ImageBlock | c.DocumentBlock], *, takes_images: bool
) -> list[Json]:
    """No link is sent, since an agent would fetch it, or read it as a file, without asking."""
    sent = []
    for block in blocks:
        match block:
            case c.TextBlock():
                # Otherwise it is one of the agent's own commands, such as `/logout`.
                label = "Message: " if block.content.lstrip("\ufeff").lstrip()[:1] == "/" else ""
                sent.append(text(label + block.content))
            case c.ImageBlock(source=c.Base64Source() as source) if takes_images:
                sent.append({"type": "image", "data": source.data, "mimeType": source.mime_type})
            case _:
                taken = "text files and images" if takes_images else "text files"
                why = f"This agent takes only {taken} as attachments, and none by its URL."
                raise ProviderError("invalid_request", why)
    return sent


def selected(request: Json, kind: str) -> Json | None:
    """The answer that chooses this kind of option, if the request has one."""
    for option in objects_at(request, "options"):
        if option.get("kind") == kind:
            return {"outcome": {"outcome": "selected", "optionId": option.get("optionId")}}
    return None


def choice(session: Json, category: str, value: str) -> Json:
    """The parameters that set one of a session's options."""
    what = "model" if category == "model" else "reasoning_effort"
    if not (option := _option(session, category)):
        raise ProviderError("invalid_request", f"This agent offers no choice of `{what}`.")
    return {"configId": option.get("id"), "value": value}


def current_model(session: Json) -> str | None:
    value = _option(session, "model").get("currentValue")
    return value if isinstance(value, str) and value != "default" else None


def finish_reason(result: Json, *, denied: bool) -> FinishReason:
    """Raises for an end that is no answer. Codex reports its end after a denial as `cancelled`."""
    reason = str(result.get("stopReason"))
    if reason == "cancelled" and denied:
        return "stop"
    if reason == "max_turn_requests":
        raise ProviderError("limit", "The agent reached its own limit of requests in one turn.")
    if reason not in _FINISH_REASONS:
        raise ProviderError("provider", f"The agent ended its turn as {reason[:100]!r}.")
    return _FINISH_REASONS[reason]


def usage(result: Json) -> c.TokenUsage | None:
    """The prompt's usage. Agents count cached tokens apart from the input, and we as part of it."""
    given = object_at(result, "usage")
    counts = {key: n for key, n in given.items() if type(n) is int and 0 <= n < 2**53}
    if not counts:
        return None
    read, written = counts.get("cachedReadTokens", 0), counts.get("cachedWriteTokens", 0)
    inputs = counts.get("inputTokens", 0) + read + written
    # Only some count reasoning as part of the output, but all count it in the total.
    outputs = max(counts.get("outputTokens", 0), counts.get("totalTokens", 0) - inputs)
    return c.TokenUsage(
        input_tokens=inputs,
        input_cached_tokens=read,
        input_cache_write_tokens=written,
        output_tokens=outputs,
        reasoning_tokens=counts.get("thoughtTokens", 0),
        total_tokens=inputs + outputs,
    )


def _option(session: Json, category: str) -> Json:
    options = objects_at(session, "configOptions")
    return next((each for each in options if each.get("category") == category), {})
