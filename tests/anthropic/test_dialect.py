"""The dialect refuses what Anthropic does, or the other tests here would prove nothing."""

import pytest

from makaio_adapters.testing.anthropic import AnthropicMessages

TEXT = {"type": "text", "text": "Hi"}
CALL = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "a"}
THOUGHT = {"type": "thinking", "thinking": "Hm", "signature": "sig"}
SVG = {"type": "image", "source": {"type": "base64", "media_type": "image/svg+xml", "data": ""}}
BUDGET = {"type": "enabled", "budget_tokens": 1024}


def talk(*contents, roles=("user", "assistant") * 3):
    return {"messages": [{"role": r, "content": c} for r, c in zip(roles, contents, strict=False)]}


@pytest.mark.parametrize(
    ("fields", "refusal"),
    [
        (talk([TEXT], [TEXT]), "first and last"),
        (talk([TEXT], [TEXT], roles=["user", "user"]), "alternate"),
        (talk([TEXT], [TEXT], [TEXT], roles=["user", "system", "user"]), "cannot hold"),
        (talk([]), "empty"),
        (talk(" "), "blank"),
        (talk([SVG]), "not supported"),
        (talk([TEXT], [SVG], [TEXT]), "cannot hold"),
        (talk([TEXT], [THOUGHT], [TEXT]), "end in thinking"),
        (talk([TEXT], [THOUGHT | {"signature": ""}, TEXT], [TEXT]), "unsigned"),
        (talk([TEXT], [THOUGHT | {"signature": "scripted:0"}, TEXT], [TEXT]), "changed"),
        (talk([TEXT], [CALL, TEXT], [RESULT]), "calls must end"),
        (talk([TEXT], [CALL], [TEXT, RESULT]), "results must start"),
        (talk([TEXT], [CALL], [RESULT], [CALL], [RESULT]), "unique"),
        (talk([TEXT], [CALL | {"id": "a.b"}], [RESULT]), "id is invalid"),
        (talk([TEXT], [CALL], [RESULT | {"is_error": True}]), "error result is empty"),
        (talk([TEXT], [CALL], [RESULT]) | {"thinking": BUDGET}, "thinking must come first"),
        ({"thinking": BUDGET, "max_tokens": 1024}, "budget"),
        ({"thinking": BUDGET, "temperature": 0}, "sampling"),
        ({"thinking": BUDGET, "tool_choice": {"type": "any"}}, "made to call"),
        ({"temperature": 1.5}, "from 0 to 1"),
        ({"tools": []}, "no tools"),
        ({"tools": [{"name": "f", "input_schema": {"type": "object", "anyOf": []}}]}, "combines"),
    ],
)
def test_refusals(fields, refusal):
    body = {"model": "m", "stream": True, "max_tokens": 2000} | talk([TEXT])
    assert AnthropicMessages().read(body).text == "Hi"
    with pytest.raises(ValueError, match=refusal):
        AnthropicMessages().read(body | fields)
