"""A Chat Completions endpoint that follows each turn's `Script`, and checks what it is sent.

It is written on bare streams so that it stays well ahead of the clients that it measures.
"""

import asyncio
import os
import re
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractContextManager,
    asynccontextmanager,
    closing,
    contextmanager,
    suppress,
)
from functools import cache
from unittest.mock import patch

import msgspec

from .processes import beside
from .report import WrongResult, check
from .script import MODEL, Script

ARGUMENT_PIECE = 20
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_WHOLE = b"HTTP/1.1 %d -\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"


class _Message(msgspec.Struct):
    role: str
    content: str | None = None


class _Request(msgspec.Struct):
    messages: list[_Message]


def _event(data: bytes) -> bytes:
    """One event to an HTTP chunk, as providers send them."""
    return b"%x\r\ndata: %b\n\n\r\n" % (len(data) + 8, data)


def _chunk(**fields: object) -> bytes:
    envelope = {
        "id": "chatcmpl-" + "b" * 29,
        "object": "chat.completion.chunk",
        "created": 1_800_000_000,
        "model": MODEL,
        "service_tier": "default",
        "system_fingerprint": "fp_" + "b" * 10,
        "choices": [],
        "usage": None,
    }
    return _event(msgspec.json.encode(envelope | fields))


def _delta(finish: str | None = None, **delta: object) -> bytes:
    return _chunk(choices=[{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}])


_OPENING = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    + _delta(role="assistant", content="")
)


@cache
def _closing(finish: str) -> bytes:
    usage = {"prompt_tokens": 60, "completion_tokens": 20, "total_tokens": 80}
    return _delta(finish) + _chunk(usage=usage) + _event(b"[DONE]") + b"0\r\n\r\n"


@cache
def _words(count: int) -> list[bytes]:
    return [_delta(content=text) for text in Script(words=count).deltas()]


@cache
def _call(step: int, turn: int, argument: int) -> bytes:
    name, args = ("measure", {"text": "x" * argument}) if argument else ("add", {"a": step, "b": 7})
    text = msgspec.json.encode(args).decode()
    first, *rest = (text[at : at + ARGUMENT_PIECE] for at in range(0, len(text), ARGUMENT_PIECE))
    call = {"index": 0, "id": f"call_{turn}_{step}", "type": "function"}
    return _delta(tool_calls=[call | {"function": {"name": name, "arguments": first}}]) + b"".join(
        _delta(tool_calls=[{"index": 0, "function": {"arguments": piece}}]) for piece in rest
    )


def _whole(status: int, **body: object) -> bytes:
    data = msgspec.json.encode(body)
    return _WHOLE % (status, len(data), data)


def _read(body: bytes) -> tuple[Script, int, int]:
    """The turn's script, its number, and how many of its calls have their right result."""
    messages = msgspec.json.decode(body, type=_Request).messages
    asked = [at for at, message in enumerate(messages) if message.role == "user"]
    prompt = messages[asked[-1]].content or ""
    # A request for a summary has no script.
    script = Script(words=300) if prompt.startswith("<transcript>") else Script.read(prompt)
    results = [message.content for message in messages[asked[-1] :] if message.role == "tool"]
    check("tool results", results, [str(script.argument or n + 7) for n in range(len(results))])
    if script.turn is not None:
        answers = sum(1 for message in messages if message.role == "assistant" and message.content)
        check("turns in the history", (len(asked), answers), (script.turn, script.turn - 1))
    return script, len(asked), len(results)


class _Model:
    def __init__(self) -> None:
        self._crowds: dict[int, asyncio.Barrier] = {}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ended = (asyncio.IncompleteReadError, ConnectionError, ssl.SSLError, asyncio.CancelledError)
        with closing(writer), suppress(*ended):
            while not writer.is_closing():
                head = await reader.readuntil(b"\r\n\r\n")
                if length := _LENGTH.search(head):
                    await self._answer(await reader.readexactly(int(length[1])), writer)
                else:
                    writer.write(_whole(200, data=[{"id": MODEL, "context_length": 10**7}]))

    async def _answer(self, body: bytes, writer: asyncio.StreamWriter) -> None:
        try:
            script, turn, step = _read(body)
        except (WrongResult, msgspec.DecodeError) as error:
            return writer.write(_whole(400, error={"message": str(error)}))
        if step < script.calls:
            writer.write(_OPENING + _call(step, turn, script.argument) + _closing("tool_calls"))
        elif script.fault == "refuse":
            writer.write(_whole(400, error={"message": "The script refuses this turn."}))
        elif script.fault:
            writer.write(_OPENING + _words(1)[0])
            if script.fault == "cut":
                writer.close()
        elif script.gap:
            await self._pace(script, writer)
        else:
            writer.write(b"".join([_OPENING, *_words(script.words), _closing("stop")]))

    async def _pace(self, script: Script, writer: asyncio.StreamWriter) -> None:
        writer.write(_OPENING)
        for at, word in enumerate(_words(script.words)):
            if at == 1 and script.crowd:
                await self._crowds.setdefault(script.crowd, asyncio.Barrier(script.crowd)).wait()
            await asyncio.sleep(script.gap / 1000)
            writer.write(word)
        writer.write(_closing("stop"))


@asynccontextmanager
async def listening(certificate: str | None = None) -> AsyncIterator[str]:
    """Serve in this process, and give the base URL. A certificate's file also holds its key."""
    scheme, tls = "http", None
    if certificate:
        scheme, tls = "https", ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificate)
    server = await asyncio.start_server(_Model().serve, "127.0.0.1", backlog=8192, ssl=tls)
    with closing(server):
        yield f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"


def model_server() -> AbstractContextManager[str]:
    """Serve in another process, and give the base URL."""
    return beside(listening)


@contextmanager
def tls_model_server() -> Iterator[str]:
    """As `model_server`, with a new certificate that the processes started meanwhile trust."""
    import trustme

    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    with (
        authority.cert_pem.tempfile() as trusted,
        issued.tempfile() as certificate,
        patch.dict(os.environ, SSL_CERT_FILE=trusted),
        beside(listening, certificate) as url,
    ):
        yield url
