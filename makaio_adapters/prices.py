"""Providers' published prices, for an adapter's `prices`."""

try:
    from genai_prices import Usage, calc_price
except ImportError:
    raise ImportError(
        'Published prices need their extra: pip install "makaio-adapters[prices]"'
    ) from None

from makaio_contracts import TokenUsage

__all__ = ["published"]


def published(model: str, usage: TokenUsage) -> float | None:
    """The cost in dollars at the prices bundled with `genai-prices`, if it knows the model."""
    tokens = Usage(
        input_tokens=usage.input_tokens,
        cache_read_tokens=min(usage.input_cached_tokens, usage.input_tokens),
        output_tokens=usage.output_tokens,
    )
    try:
        return float(calc_price(tokens, model).total_price)
    except LookupError:
        return None
