"""Asks a server that is starting whether it can answer yet."""

import random
from http import HTTPStatus
from typing import Any

import httpx2

from benchloom.tasks.kinds.serving.client import authorization, endpoint
from benchloom.tasks.kinds.serving.config import OWN_WORDS, Serving
from benchloom.tasks.kinds.serving.words import some_words

_HEALTH_SECONDS = 30


def is_ready(client: httpx2.Client, root: str, config: Serving) -> bool:
    """A server that has no health page, such as Ollama, may load its model only when it is asked for a token."""
    health = client.get(f"{root}/health", timeout=min(config.server_wait, _HEALTH_SECONDS))
    if health.is_success or (health.is_server_error and health.status_code != HTTPStatus.NOT_IMPLEMENTED):
        return health.is_success
    text = " ".join(some_words(OWN_WORDS, random.Random()))
    token = {"stream": True, "max_tokens": 1}
    fields: dict[str, dict[str, Any]] = {
        "chat": {**token, "messages": [{"role": "user", "content": text}]},
        "completions": {**token, "prompt": text},
        "embeddings": {"input": [text]},
    }
    reply = client.post(
        endpoint(f"{root}/v1", config),
        json={"model": config.model, **fields[config.api]},
        headers=authorization(config),
        timeout=config.server_wait,
    )
    return reply.status_code != HTTPStatus.SERVICE_UNAVAILABLE  # The trial's own requests report any other refusal.
