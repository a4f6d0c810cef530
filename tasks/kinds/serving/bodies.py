"""Writes what is asked for in the terms of the server's API."""

import json
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from benchloom.tasks.kinds.serving.config import Serving
from benchloom.tasks.kinds.serving.mismatches import Payload
from benchloom.tasks.kinds.serving.prompts import Ask, Prompt, count_words


class Bodies:
    def __init__(self, config: Serving) -> None:
        self._config = config
        self.way: Callable[[int], dict[str, Any]] = lambda _: {}  # How this server is asked for a reply's length.
        self.tool_choice: str | None = None

    def payloads(self, asks: Iterator[Ask]) -> Iterator[Payload]:
        if self._config.api != "embeddings":
            return map(self._payload, asks)
        return map(self._embedding, iter(lambda: list(islice(asks, self._config.batch_size)), []))

    def _payload(self, ask: Ask) -> Payload:
        tokens, following = ask.output_tokens or self._config.output_tokens, ask.following
        fields = {"stream": True, "stream_options": {"include_usage": True}} | self._prompt(ask.prompt)
        return Payload(
            self._body(fields | self.way(tokens)),
            count_words(ask.prompt),
            tokens,
            ask.input_tokens,
            ask.shared,
            ask.session,
            ask.turn,
            (lambda reply: self._payload(following(reply))) if following else None,
        )

    def _embedding(self, asks: list[Ask]) -> Payload:
        body = self._body({"input": [_joined(ask.prompt) for ask in asks]})
        return Payload(body, sum(count_words(ask.prompt) for ask in asks), 0, asks[0].input_tokens)

    def _prompt(self, prompt: Prompt) -> dict[str, Any]:
        if self._config.api != "chat":
            return {"prompt": _joined(prompt)}
        return prompt | {"tool_choice": self.tool_choice} if "tools" in prompt else prompt

    def _body(self, fields: dict[str, Any]) -> bytes:
        fields = {"model": self._config.model} | fields | self._config.body
        return json.dumps({name: value for name, value in fields.items() if value is not None}, default=str).encode()


def _joined(prompt: Prompt) -> str:
    return "\n\n".join(message["content"] for message in prompt["messages"])
