"""The default server of the serving kind, on a GPU."""

from itertools import pairwise

import pytest

pytestmark = pytest.mark.gpu


def test_the_default_server_batches_and_keeps_to_the_length(llama):
    for package in ("aiohttp", "httpx2", "fastapi", "uvicorn", "openai"):
        pytest.importorskip(package)
    from servings import Served

    ran = Served(model=llama, gpus=1, input_tokens=20, output_tokens=64, concurrency=4, requests=8, warmup=4)
    assert ran.error is None
    assert {each.output_tokens for each in ran.requests} == {64}
    replies = sorted((each.due_seconds + each.ttft_seconds, each.ended_seconds) for each in ran.requests)
    assert any(later[0] < earlier[1] for earlier, later in pairwise(replies))
