"""Reading the usage of either API."""

from makaio_adapters.core.connector.reader import number
from makaio_contracts import TokenUsage
from makaio_contracts.base import Json


def token_usage(usage: Json) -> TokenUsage | None:
    """Either API's usage. An odd field is unknown, and never fails the response."""
    used = number(usage, "prompt_tokens", "input_tokens")
    made = number(usage, "completion_tokens", "output_tokens")
    total = number(usage, "total_tokens")
    if used is None and made is None and total is None:
        return None
    cached = number(
        usage,
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        "prompt_cache_hit_tokens",
    )
    stored = number(
        usage,
        "prompt_tokens_details.cache_write_tokens",
        "input_tokens_details.cache_write_tokens",
        "prompt_tokens_details.cache_creation_input_tokens",
        "cache_creation_input_tokens",
    )
    thought = number(
        usage,
        "completion_tokens_details.reasoning_tokens",
        "output_tokens_details.reasoning_tokens",
    )
    # xAI and Gemini count reasoning apart from the output, and Gemini only in the total.
    rest = total - used - made if total and used and made is not None else 0
    if not thought and rest > 0 and rest != cached:
        thought = rest
    used, made = int(used or 0), int(made or 0)
    if thought and (thought == rest or (thought > made and not total)):
        made += int(thought)
    return TokenUsage(
        input_tokens=used,
        input_cached_tokens=int(cached or 0),
        input_cache_write_tokens=int(stored or 0),
        output_tokens=made,
        reasoning_tokens=int(thought or 0),
        total_tokens=int(total or used + made),
        cost=number(usage, "cost"),
    )
