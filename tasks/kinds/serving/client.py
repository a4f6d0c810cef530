"""Sends one request, once, and times its reply."""

import asyncio
import errno
import os
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from types import SimpleNamespace

import aiohttp
import httpx2

from benchloom._core.errors import InputError
from benchloom._core.masking import HIDDEN
from benchloom._core.rows import Request
from benchloom.tasks.kinds.serving.config import Serving
from benchloom.tasks.kinds.serving.reply import Reply, ReplyError, explanation

_IDLE_SECONDS = 4  # uvicorn and llama.cpp close an idle connection after 5, and a request sent just then would fail.
_CLOSING_SECONDS, _ENDING_SECONDS = 0.25, 0.1
_LONGEST_ERROR, _MOST_QUOTED_BYTES = 400, 2**16
_EVENT_STREAM = {"Content-Type": "text/event-stream"}
_PATHS = {"chat": "chat/completions", "completions": "completions", "embeddings": "embeddings"}
_ADVICE = {
    401: "Check the key in the variable that api_key_env names.",
    403: "Check the key in the variable that api_key_env names.",
    404: "Check url, api and model.",
    429: "The server limits its load.",
}


def api_key(config: Serving) -> str:
    if not (name := config.api_key_env):
        return ""
    if not (key := os.environ.get(name, "").strip()):
        raise InputError(f"The variable {name}, which api_key_env names, is not set. Export it, and add it to secrets.")
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"The variable {name} holds characters that no key has. Set it again.")
    return key


def authorization(config: Serving) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if (key := api_key(config)) else {}


def endpoint(url: str, config: Serving) -> str:
    return f"{url}/{_PATHS[config.api]}"


class Client:
    """It is made and used inside one event loop. Its clock counts from `start`, a reading of `time.monotonic`."""

    def __init__(self, url: str, config: Serving, start: float) -> None:
        self._url = endpoint(url, config)
        self._key, self._patience, self._start = api_key(config), config.stall_timeout, start
        self._texts = config.batch_size if config.api == "embeddings" else 0
        self._request = httpx2.Request("POST", self._url)
        self._latest_socket: socket.socket | None = None
        tracing = aiohttp.TraceConfig()
        tracing.on_request_headers_sent.append(self._note_sent)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS, socket_factory=self._new_socket),
            timeout=aiohttp.ClientTimeout(),
            # A compressed stream would come in bursts, and a cookie could tie all requests to one replica.
            headers={"Content-Type": "application/json", "Accept-Encoding": "identity"} | authorization(config),
            cookie_jar=aiohttp.DummyCookieJar(),
            trace_configs=[tracing],
        )

    def now(self) -> float:
        return time.monotonic() - self._start

    async def close(self) -> None:
        await self._session.close()

    async def check_reuse(self) -> bool:
        """After a lone request, see whether its connection stays open. If not, stop reusing connections.

        llama.cpp promises to keep it, and closes it just after a stream. A request that was sent on it would be lost.
        """
        await asyncio.sleep(_CLOSING_SECONDS)
        if self._latest_socket and self._latest_socket.fileno() >= 0:
            return True
        self._session.headers["Connection"] = "close"
        return False

    async def send(self, body: bytes, row: Request) -> Reply:
        """Fill the row in. A failure is written there, and is not raised."""
        reply = Reply(row)
        try:
            try:
                async with asyncio.timeout(self._patience) as deadline:
                    await self._post(body, row, reply, deadline)
            except aiohttp.ClientError:
                if not row.finish_reason:  # Or else the connection broke only after the whole reply.
                    raise
            if not self._texts:
                reply.finish()
        except ReplyError as error:
            self.fail(row, error.status, str(error))
        except (aiohttp.ClientError, httpx2.HTTPError, OSError) as error:
            self.fail(row, *self._cause(error, is_overdue=deadline.expired()))
        return reply

    def fail(self, row: Request, status: str, message: str) -> None:
        message = message.replace(self._key, HIDDEN) if self._key else message
        row.status, row.ended_seconds = status, self.now()
        row.error = " ".join(message[:_LONGEST_ERROR].split())

    async def _post(self, data: bytes, row: Request, reply: Reply, deadline: asyncio.Timeout) -> None:
        async with self._session.post(self._url, data=data, allow_redirects=False, trace_request_ctx=row) as response:
            row.http_status = response.status
            if response.status != 200:
                raise await _refusal(response)
            if self._texts:
                reply.add_vectors(await response.read(), self._texts, self.now())
            else:
                await self._stream(response, row, reply, deadline)

    async def _stream(
        self, response: aiohttp.ClientResponse, row: Request, reply: Reply, deadline: asyncio.Timeout
    ) -> None:
        body, renewed = _Body(response, self.now), 0.0
        # Routers mislabel streams, so only the body can tell whether it is one.
        stream = httpx2.Response(200, headers=_EVENT_STREAM, content=body.reads(), request=self._request)
        async for event in httpx2.EventSource(stream):
            if reply.is_done:
                continue
            reply.add(event.event, event.data, now := body.read_at)
            if reply.is_done and not response.content.at_eof():
                return None if "Connection" in self._session.headers else await _let_end(response)
            # Only a token renews the deadline, and not each one, as a timer for each chunk would cost too much.
            if row.ended_seconds == now and now - renewed > self._patience / 100:
                renewed = now
                deadline.reschedule(asyncio.get_running_loop().time() + 1.01 * self._patience)
        if not (reply.is_done or row.chunk_seconds or row.finish_reason):
            body.check_streamed()
        return None

    def _new_socket(self, address: aiohttp.AddrInfoType) -> socket.socket:
        self._latest_socket = socket.socket(*address[:3])
        return self._latest_socket

    async def _note_sent(self, _: object, context: SimpleNamespace, __: object) -> None:
        context.trace_request_ctx.sent_seconds = self.now()

    def _cause(self, error: Exception, *, is_overdue: bool) -> tuple[str, str]:
        if is_overdue:
            return "stalled", f"The server sent no token for {self._patience:g} s, which is the stall_timeout."
        if isinstance(error, aiohttp.ClientConnectorError):
            cause = error.os_error
            if cause.errno == errno.ECONNREFUSED:
                return "unreachable", f"{self._url} refused the connection. No server is listening there."
            if cause.errno in (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL):
                return "unreachable", "The client has run out of sockets. Raise ulimit -n, or give it more ranks."
            return "unreachable", f"{self._url} cannot be reached: {cause}."
        if isinstance(error, httpx2.HTTPError | aiohttp.ClientResponseError):
            return "invalid", f"The reply cannot be read: {getattr(error, 'message', error)}"
        return "cut", "The connection broke before the server had finished its reply."


class _Body:
    """A reply's body. All events of one read get that read's time, so the time to parse them is in no figure."""

    def __init__(self, response: aiohttp.ClientResponse, now: Callable[[], float]) -> None:
        self._response, self._now, self._first = response, now, b""
        self.read_at = 0.0

    async def reads(self) -> AsyncIterator[bytes]:
        async for data in self._response.content.iter_any():
            self.read_at, self._first = self._now(), self._first or data[:_MOST_QUOTED_BYTES]
            yield data

    def check_streamed(self) -> None:
        if self._first.strip() and not self._first.lstrip().startswith((b"data", b"event", b"id", b"retry", b":")):
            sent = f"{self._response.content_type}: {explanation(self._first.decode(errors='replace'))}"
            raise ReplyError("invalid", f"The server did not stream its reply, but sent {sent}")


async def _refusal(response: aiohttp.ClientResponse) -> ReplyError:
    text = b""
    while len(text) < _MOST_QUOTED_BYTES and (more := await response.content.readany()):
        text += more
    said = explanation(text.decode(errors="replace")).rstrip(".")
    parts = (f"HTTP {response.status} {response.reason or ''}".strip() + ".", _ADVICE.get(response.status))
    return ReplyError("http-error", " ".join(filter(None, [*parts, said and f"The server said: {said}."])))


async def _let_end(response: aiohttp.ClientResponse) -> None:
    """Only a stream that was read to its end leaves its connection for the next request. Some servers never end it."""
    with suppress(TimeoutError, aiohttp.ClientError):
        async with asyncio.timeout(_ENDING_SECONDS):
            await response.content.read()
