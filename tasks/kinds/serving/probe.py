"""Finds whether a server keeps its connections, and how it is asked for a reply of an exact length."""

import json
from collections.abc import Generator, Iterator
from typing import Any

from benchloom._core.errors import ProgramError
from benchloom._core.rows import Details, Row
from benchloom.tasks.kinds.serving.config import Serving
from benchloom.tasks.kinds.serving.driver import Driver
from benchloom.tasks.kinds.serving.engines import BATCHING
from benchloom.tasks.kinds.serving.load import Load
from benchloom.tasks.kinds.serving.prompts import Prompts

_NOT_UNDERSTOOD = ("HTTP 400", "HTTP 422")


def probe(driver: Driver, prompts: Prompts, config: Serving, ranks: int) -> Generator[Row, None, int | None]:
    """Set the driver's way of asking, and return the length of a prompt that is little more than the chat template.

    Each try is a warm-up row. Any other failure may be the server's load, so it is left for later requests to judge.
    """
    refusals = []
    for fields in _ways(config):
        driver.length_fields = fields
        tally = yield from driver.run(Load(0, ranks, concurrency=ranks), iter(prompts.shortest, None))
        if tally.answered or not tally.chief_error.startswith(_NOT_UNDERSTOOD):
            yield Details(
                {"length_fields": list(fields), "reuses_connections": bool(tally.errors) or driver.check_reuse()}
            )
            return tally.answered[0].input_tokens if tally.answered else None
        refusals.append(tally.chief_error)
    raise ProgramError(f"The server refused the plainest request. {refusals[-2]}")


def _ways(config: Serving) -> Iterator[dict[str, Any]]:
    """Those of vLLM, SGLang and llama.cpp; of transformers; of any server; and of OpenAI's newer models."""
    tokens = config.output_tokens
    # Under continuous batching, transformers ignores min_new_tokens.
    endless = {"eos_token_id": -1} if BATCHING in config.command else {"min_new_tokens": tokens}
    if config.ignore_eos:
        yield {"max_tokens": tokens, "ignore_eos": True}
        yield {"max_tokens": tokens, "generation_config": json.dumps(endless)}
    yield {"max_tokens": tokens}
    yield {"max_completion_tokens": tokens}
