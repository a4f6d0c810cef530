"""The default server of the serving kind, on a GPU."""

from itertools import pairwise

import pytest

pytestmark = pytest.mark.gpu


def test_the_default_server_batches_and_keeps_to_the_length(llama, monkeypatch):
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # So that the GPU's counter of energy can be found.
    for package in ("aiohttp", "httpx2", "prometheus_client", "fastapi", "uvicorn", "openai"):
        pytest.importorskip(package)
    from servings import Served

    ran = Served(model=llama, gpus=1, input_tokens=20, output_tokens=64, concurrency=4, requests=8, warmup=4)
    assert ran.error is None
    assert {each.output_tokens for each in ran.requests} == {64}
    assert ran.rows("from server_metrics where metric = 'energy_joules'")
    replies = sorted((each.due_seconds + each.ttft_seconds, each.ended_seconds) for each in ran.requests)
    assert any(later[0] < earlier[1] for earlier, later in pairwise(replies))
