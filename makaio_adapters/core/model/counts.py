"""Corrects our estimate of a request's size with the provider's own count. No I/O.

We estimate four bytes a token, but hexadecimal ids may take three times as many tokens. A provider
counts only what it was sent, and the next request is longer, or shorter if it is trimmed. So each
response keeps its request's count beside our estimate of it. With that pair, `as_estimated`
converts a limit from the provider's tokens to ours. The pair is part of the history, so it is
reloaded, forked and rewound with its message.
"""

from msgspec.structs import replace

from ..connector.estimate import BYTES_PER_TOKEN
from ..history import Count, Response
from ..state.conversation import Conversation

# The count of a smaller request is mostly the provider's own framing.
_MIN_SAMPLE_TOKENS = 500


def with_count(response: Response, model: str, estimated: int, summarised: int) -> Response:
    """The response with its request's count, if the usage gives one that can be believed."""
    usage = response.usage
    # With hosted tools, the usage is a sum over several passes of the model.
    if usage is None or usage.estimated or response.hosted:
        return response
    # Some servers count only what they had not cached, or what they did not cut off.
    if usage.input_tokens < estimated / 2:
        return response
    count = Count(model, usage.input_tokens, estimated, summarised)
    return replace(response, entry=replace(response.entry, count=count))


def as_estimated(limit: int, conversation: Conversation, model: str) -> int:
    """The estimated size of a request that this model would count as `limit` tokens."""
    summarised = conversation.summarised
    for entry in reversed(conversation.entries[summarised:]):
        # Another model has another tokenizer, and a summary replaces what was counted.
        if (count := entry.count) and (count.model, count.summarised) == (model, summarised):
            if count.reported > limit:
                return max(1, limit * count.estimated // count.reported)
            return count.estimated + int((limit - count.reported) / _density(count))
    return limit


def _density(count: Count) -> float:
    """How many tokens to expect for each one that we estimate in the messages added since."""
    if count.estimated < _MIN_SAMPLE_TOKENS:
        return 1
    return min(max(count.reported / count.estimated, 1), BYTES_PER_TOKEN)
