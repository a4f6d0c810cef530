"""The server's own view of a load: its Prometheus metrics, and the energy that its GPUs used."""

import asyncio
import math
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from urllib.parse import urlsplit

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from benchloom._core.rows import ServerMetric
from benchloom.tasks.kinds.serving.client import authorization
from benchloom.tasks.kinds.serving.config import Serving

_INTERVAL_SECONDS, _PATIENCE_SECONDS = 0.5, 5
# Each metric, with its names in vLLM, SGLang and llama.cpp. Of two names that one server has, the first counts.
_NAMES = {
    "running": ("vllm:num_requests_running", "sglang:num_running_reqs", "llamacpp:requests_processing"),
    "waiting": ("vllm:num_requests_waiting", "sglang:num_queue_reqs", "llamacpp:requests_deferred"),
    "kv_cache_share": (
        *("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"),
        *("sglang:token_usage", "llamacpp:kv_cache_usage_ratio"),
    ),
    "cached_tokens": ("vllm:prefix_cache_hits_total", "sglang:cached_tokens_total"),
    "cache_queries": ("vllm:prefix_cache_queries_total",),
    "preemptions": ("vllm:num_preemptions_total", "sglang:num_retracted_requests_total"),
    "queue_seconds": ("vllm:request_queue_time_seconds_sum", "sglang:queue_time_seconds_sum"),
    "queued_requests": ("vllm:request_queue_time_seconds_count", "sglang:queue_time_seconds_count"),
    "input_tokens": ("vllm:prompt_tokens_total", "sglang:prompt_tokens_total", "llamacpp:prompt_tokens_total"),
    "output_tokens": (
        *("vllm:generation_tokens_total", "sglang:generation_tokens_total"),
        "llamacpp:tokens_predicted_total",
    ),
}
_GAUGES: dict[str, Callable[[Iterable[float]], float]] = {"running": sum, "waiting": sum, "kv_cache_share": max}
# Parsing all of a page's histograms would hold the streams up.
_WANTED = re.compile(rf"\n((?:{'|'.join(name for names in _NAMES.values() for name in names)})[{{ \t].*)")

_Series = dict[frozenset[tuple[str, str]], float]  # One metric's values, by their labels.


class Counters:
    """Follows each labelled series of a counter. A plain sum would fall if one engine restarted or gave no value."""

    def __init__(self) -> None:
        self._latest: defaultdict[str, _Series] = defaultdict(dict)
        self._before_restarts: defaultdict[str, float] = defaultdict(float)

    def total(self, name: str, series: _Series) -> float:
        latest = self._latest[name]
        self._before_restarts[name] += sum(last for labels, last in latest.items() if series.get(labels, last) < last)
        latest.update(series)
        return self._before_restarts[name] + sum(latest.values())


def parsed(page: str, counters: Counters) -> list[tuple[str, str, float]]:
    """Each known metric, with the server's name for it and its value. Engines add up, and the fullest cache counts."""
    values: defaultdict[str, _Series] = defaultdict(dict)
    for line in _WANTED.findall(f"\n{page}"):
        with suppress(ValueError, IndexError):
            [sample] = next(iter(text_string_to_metric_families(line.strip()))).samples
            if math.isfinite(sample.value):
                values[sample.name][frozenset(sample.labels.items())] = float(sample.value)
    found = ((metric, next((name for name in names if name in values), "")) for metric, names in _NAMES.items())
    return [
        (
            metric,
            name,
            gauge(values[name].values()) if (gauge := _GAUGES.get(metric)) else counters.total(name, values[name]),
        )
        for metric, name in found
        if name
    ]


def metrics_url(url: str, config: Serving) -> str | None:
    if isinstance(config.server_metrics, str):
        return config.server_metrics
    return f"{url.removesuffix('/v1')}/metrics" if config.server_metrics else None


class Monitor:
    """It is made and used inside one event loop. It has connections of its own, so that it takes none from a user."""

    def __init__(self, api: str, config: Serving, now: Callable[[], float], joules: Callable[[], float | None]) -> None:
        self._api, self._key, self._now, self._joules = api, authorization(config), now, joules
        self._page: str | None = None
        self._counters = Counters()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=True), timeout=aiohttp.ClientTimeout(_PATIENCE_SECONDS)
        )

    async def close(self) -> None:
        await self._session.close()

    async def find(self, page: str | None) -> bool:
        """Whether this page has metrics. If it has none, it is not asked again."""
        self._page = page
        if not await self.read(0):
            self._page = None
        return self._page is not None

    async def read(self, stage: int) -> list[ServerMetric]:
        """A busy server may miss a reading, which is no fault of the load. Only the API's own host gets the key."""
        if not self._page:
            return []
        headers = self._key if urlsplit(self._page)[:2] == urlsplit(self._api)[:2] else None
        with suppress(aiohttp.ClientError, OSError):
            async with self._session.get(self._page, headers=headers, allow_redirects=False) as response:
                page = await response.text("utf-8", errors="replace") if response.status == 200 else ""
            now = self._now()
            return [ServerMetric(stage, now, *each) for each in parsed(page, self._counters)]
        return []

    def energy(self, stage: int) -> list[ServerMetric]:
        joules = self._joules() if stage else None
        return [] if joules is None else [ServerMetric(stage, self._now(), "energy_joules", "nvml", joules)]

    async def watch(self, stage: int, load: Awaitable[None], deliver: Callable[[ServerMetric], None]) -> None:
        """Await the load, and read the server meanwhile."""

        async def keep_reading() -> None:
            while self._page and stage:
                await asyncio.sleep(_INTERVAL_SECONDS)
                for row in await self.read(stage):
                    deliver(row)

        for row in self.energy(stage):
            deliver(row)
        reading = asyncio.create_task(keep_reading())
        try:
            await load
        finally:
            reading.cancel()
