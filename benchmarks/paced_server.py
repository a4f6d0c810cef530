"""An OpenAI-compatible server with known delays and faults. A word is a token. Run it as a script, or use `running`."""

import asyncio
import json
import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate, count
from pathlib import Path

from aiohttp import web


@dataclass
class Pace:
    ttft: float = 0.002
    tpot: float = 0.0005
    cold: float = 0  # Further time before its very first token.
    slots: int = 10**6  # Further requests queue.
    per_chunk: int = 1
    reasoning: int = 0  # Tokens that come before the answer.
    usage: bool = True
    context: int = 10**9  # It reads no more tokens of a prompt.
    tokens_per_word: float = 1  # In its count of a prompt.
    default_tokens: int = 100  # If it is not asked for a length.
    ignores: list = field(default_factory=list)  # Fields of a request.
    holds: bool = False  # As a proxy that buffers does: the chunks come once the reply has ended.
    trickle: float = 0  # The time between the chunks that it held.
    content_type: str = "text/event-stream"
    parses_calls: bool = True
    most_tokens: int = 10**9
    template: int = 10  # Tokens that it adds to each prompt.
    cache: bool = False  # Of prefixes, with no limit. It holds replies too.
    prefill: float = 0  # Further time for each token of a prompt that is not cached.
    metrics: bool = False  # Under vLLM's names.
    refuses: list = field(default_factory=list)  # Fields of a request.
    closes: bool = False  # As llama.cpp does: a moment after each stream, and unannounced unless it was asked to.
    hangs_up: bool = False  # After the whole reply, with no end of the stream.
    key: str = ""
    fault: str = ""
    faulty: list = field(default_factory=lambda: [0, 10**9, 1])  # A range of the requests. Probes are number 0.
    loading: float = 0
    lazy: bool = False  # As Ollama is: it has no health page, and its first request loads the model.
    journal: str = ""  # A file for what it was sent, except probes, and when it truly answered.


class Server:
    def __init__(self, pace):
        self.pace, self.numbers, self.slots = pace, count(1), asyncio.Semaphore(pace.slots)
        self.is_loaded, self.cold = not pace.lazy, pace.cold
        self.ready, self.prefixes, self.counts = time.monotonic() + pace.loading, set(), Counter()

    async def metrics(self, _):
        if not self.pace.metrics:
            raise web.HTTPNotFound
        names = ("num_requests_running", "num_requests_waiting", "generation_tokens_total", "num_preemptions_total")
        return web.Response(text="".join(f'vllm:{name}{{engine="0"}} {self.counts[name]}\n' for name in names))

    async def embed(self, request):
        texts = (await request.json())["input"]
        async with self.slots:
            await asyncio.sleep(self.pace.ttft)
        tokens = sum(min(self.pace.template + len(text.split()), self.pace.context) for text in texts)
        vectors = [{"index": index, "embedding": [0.6, 0.8]} for index in range(len(texts) - bool(self.pace.fault))]
        return web.json_response({"data": vectors, "usage": {"prompt_tokens": tokens}})

    async def health(self, _):
        if self.pace.lazy:
            raise web.HTTPNotFound
        return web.json_response({}, status=200 if time.monotonic() > self.ready else 503)

    async def complete(self, request):
        pace, arrived, body = self.pace, time.monotonic(), await request.json()
        is_probe = len(words_of(body)) == 4 or body.get("max_tokens") == 1
        number = 0 if is_probe else next(self.numbers)
        fault = pace.fault if number in range(*pace.faulty) else ""
        if pace.key and (given := request.headers.get("Authorization")) != f"Bearer {pace.key}":
            return web.json_response({"error": {"message": f"Incorrect key: {given}"}}, status=401)
        if unknown := self.refused(body):
            return web.json_response({"detail": f"Unexpected fields: {unknown}"}, status=422)
        if not self.is_loaded:
            await asyncio.sleep(pace.loading)
            self.is_loaded = True
        if fault.isdigit():
            return web.json_response({"error": {"message": "not now"}}, status=int(fault))
        if fault == "unstreamed":
            return web.json_response({"choices": []})
        response = web.StreamResponse(headers={"Content-Type": pace.content_type})
        await response.prepare(request)
        await response.write(event({"choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}}]}))
        self.counts["num_requests_waiting"] += 1
        async with self.slots:
            self.counts.update(num_requests_waiting=-1, num_requests_running=1)
            try:
                times = await self.generate(request, response, body, fault, is_probe)
            finally:
                self.counts["num_requests_running"] -= 1
        if pace.journal and not is_probe:
            with Path(pace.journal).open("a") as file:
                port = request.transport and request.transport.get_extra_info("peername")[1]
                print(json.dumps({"body": body, "arrived": arrived, "times": times, "port": port}), file=file)
        if pace.hangs_up:
            await asyncio.sleep(0.05)
            request.transport.abort()
        elif not fault:
            await response.write(b"data: [DONE]\n\n")
        if pace.closes:
            await response.write_eof()
            await asyncio.sleep(0.01)
            request.protocol.force_close()
        return response

    def refused(self, body):
        wants_calls = "tools" in body and body.get("tool_choice") != "none"
        return [name for name in self.pace.refuses if name in body] + ["tools"] * (wants_calls > self.pace.parses_calls)

    async def generate(self, request, response, body, fault, is_probe):
        """A probe's chunks say when they were planned, for a test whose verdict must not rest on a busy machine."""
        pace, start, times = self.pace, time.monotonic(), []
        asked = (body.get(name) for name in ("max_tokens", "max_completion_tokens") if name not in pace.ignores)
        tokens = min(next(filter(None, asked), pace.default_tokens), pace.most_tokens)
        first, step = (pace.ttft + pace.tpot * (tokens - 1), pace.trickle) if pace.holds else (pace.ttft, pace.tpot)
        usage, unseen = self.usage(body, tokens)
        first, stamp = first + pace.prefill * unseen + self.cold, {}
        self.cold = 0
        for made in range(0, tokens, pace.per_chunk):
            size = min(pace.per_chunk, tokens - made)
            planned = first + step * (made + size - pace.per_chunk)
            stamp = {"planned_seconds": planned} if is_probe else {}
            await asyncio.sleep(start + planned - time.monotonic())
            if fault and made:
                await misbehave(fault, request, response)
                return times
            kind = "reasoning_content" if made < pace.reasoning else "content"
            choice = {"text": " word" * size} if "prompt" in body else {"delta": {kind: " word" * size}}
            times.append(time.monotonic())
            await response.write(event({"choices": [{"index": 0, **choice}]} | stamp))
        ending = event({"choices": [{"index": 0, "delta": {}, "finish_reason": "length"}]} | stamp)
        self.counts["generation_tokens_total"] += tokens
        await response.write(ending + (event({"choices": [], "usage": usage}) if pace.usage else b""))
        return times

    def usage(self, body, tokens):
        """With it, the number of the prompt's words that were not cached."""
        words, shared = words_of(body), 0
        read = min(self.pace.template + round(self.pace.tokens_per_word * len(words)), self.pace.context)
        usage = {"prompt_tokens": read, "completion_tokens": tokens}
        if self.pace.cache:
            prefixes = list(accumulate(words + ["word"] * tokens, lambda *pair: hash(pair), initial=0))[1:]
            shared = len(self.prefixes.intersection(prefixes[: len(words)]))
            usage["prompt_tokens_details"] = {
                "cached_tokens": self.pace.template + round(self.pace.tokens_per_word * shared)
            }
            self.prefixes.update(prefixes)
        return usage, len(words) - shared


async def misbehave(fault, request, response):
    if fault == "error-event":
        await response.write(event({"error": {"message": "out of memory"}}))
    elif fault == "garbage":
        await response.write(b"data: <html>\n\n")
    elif fault == "reset":
        request.transport.abort()
    elif fault == "die":
        print("CUDA error: it fell off the bus", file=sys.stderr, flush=True)
        os._exit(3)
    while fault == "stall" and request.transport:
        await response.write(b": ping\n\n" + event({"choices": [{"index": 0, "delta": {"content": ""}}]}))
        await asyncio.sleep(0.02)


def words_of(body):
    parts = [body["prompt"]] if "prompt" in body else [message["content"] for message in body["messages"]]
    texts = (part if isinstance(part, str) else " ".join(each["text"] for each in part) for part in parts)
    return " ".join(texts).split()


def event(chunk):
    return f"data: {json.dumps({'object': 'chat.completion.chunk'} | chunk)}\n\n".encode()


async def serve(port, pace):
    server, app = Server(pace), web.Application(client_max_size=2**26)
    app.add_routes([web.post(f"/v1/{path}completions", server.complete) for path in ("", "chat/")])
    app.add_routes([web.get("/health", server.health), web.get("/metrics", server.metrics)])
    app.add_routes([web.post("/v1/embeddings", server.embed)])
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=4096).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.Event().wait()


def command(port="{port}", **pace):
    return [sys.executable, __file__, port, json.dumps(pace)]


@contextmanager
def running(**pace):
    """Gives its url."""
    with subprocess.Popen(command("0", **pace), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/v1"
        finally:
            process.kill()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), Pace(**json.loads(sys.argv[2]))))
