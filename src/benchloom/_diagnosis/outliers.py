"""Which readings stand out from their peers."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import median
from typing import NamedTuple

_LEAST_PEERS = 3
_LEAST_SHORTFALL = 0.05
_DEVIATIONS = 4.5
_MAD_TO_DEVIATION = 1.4826


class Reading(NamedTuple):
    """One figure of one device. Those of one `model` and `check` are peers, and the checks of a `family` are alike."""

    node: str
    device: str | None
    model: str
    family: str
    check: str
    better: str
    value: float
    noise: float = 0  # Its standard error between repeats, as a share of the value.


class Finding(NamedTuple):
    verdict: str  # defective, or warning
    node: str | None
    device: str | None
    check: str | None
    detail: str
    value: float | None = None
    fleet: float | None = None


def outliers(readings: Iterable[Reading]) -> Iterator[Finding]:
    """Medians decide, so several bad devices hide neither each other nor the good ones."""
    groups: dict[tuple[str, str, str], list[Reading]] = defaultdict(list)
    for reading in readings:
        groups[reading.model, reading.family, reading.check].append(reading)
    spreads = {key: _spread(peers) for key, peers in groups.items() if len(peers) >= _LEAST_PEERS}
    families = defaultdict(list)
    for (model, family, _), spread in spreads.items():
        families[model, family].append(spread)
    for key, spread in spreads.items():
        # A few devices can agree by luck, so no check counts as steadier than is usual in its family.
        yield from _beyond(groups[key], max(spread, median(families[key[:2]])))
    for model in sorted({model for model, _, _ in groups} - {model for model, _ in families}):
        yield Finding(
            "warning", None, None, None, f"{model}: fewer than {_LEAST_PEERS} of these ran, so none was compared"
        )


def _spread(peers: list[Reading]) -> float:
    logs = [_log(each.value) for each in peers]
    middle = median(logs)
    return max(_MAD_TO_DEVIATION * median(abs(each - middle) for each in logs), median(each.noise for each in peers))


def _beyond(peers: list[Reading], spread: float) -> Iterator[Finding]:
    """The fewer the peers, the less their spread is known, and the wider the limit."""
    fleet = median(each.value for each in peers)
    limit = max(-math.log(1 - _LEAST_SHORTFALL), _DEVIATIONS * spread * len(peers) / (len(peers) - 2))
    for each in peers:
        if fleet > 0 and (_log(each.value) - _log(fleet)) * (1 if each.better == "lower" else -1) > limit:
            side = "above" if each.value > fleet else "below"
            detail = f"{abs(each.value / fleet - 1):.1%} {side} the median of {len(peers)} ({each.model})"
            yield Finding("defective", each.node, each.device, each.check, detail, each.value, fleet)


def _log(value: float) -> float:
    return math.log(max(value, 1e-300))
