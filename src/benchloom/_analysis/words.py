"""Words for Benchloom's own names, and for lists of names."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache, lru_cache

from benchloom._analysis.sorting import in_order
from benchloom._campaign.cases import describe_params
from benchloom._store.typed import fetch_map
from benchloom._store.views import open_runs


def metric_name(metric: str) -> str:
    return _labels().get(metric, metric)


@cache
def _labels() -> dict[str, str]:
    with open_runs([], only=["_metrics"]) as connection:
        return fetch_map(connection, str, str, "select name, label from _metrics where label is not null")


@lru_cache(maxsize=4096)
def case_name(params: str | None) -> str:
    """Word a case's stored `params`."""
    return describe_params(json.loads(params or "{}"))


def moment(time: datetime | None) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if time else ""


def joined(*parts: str | None) -> str:
    return " · ".join(filter(None, parts))


def some(names: Iterable[str], most: int, separator: str = ", ") -> str:
    """List the first few names in order, and count the others."""
    distinct = sorted(set(names), key=in_order)
    more = [f"and {len(distinct) - most:,} more"] if distinct[most:] else []
    return separator.join([*distinct[:most], *more])


def shortened(text: str, most: int) -> str:
    """Keep both ends, where a traceback says most."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]} [{len(text) - most:,} characters left out] {text[-most // 2 :]}"


def version_name(digest: str | None) -> str:
    """Names one version of a benchmark's own code."""
    return f"benchmark version {digest[:8]}" if digest else ""
