"""Gives each benchmark a name and a place that are the same in every process and revision."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=[>;,])")
_SET_OF_STRINGS = re.compile(r"(?<=\{)'[^']*'(, '[^']*')+(?=\})")  # Each process has its own order.
_PLACES_PER_MODULE = 10_000


def series_names(names: Iterable[str], root: Path) -> Iterator[str]:
    """A tool's names quote the parameters. These may hold an address, a set, or a path in the revision's folder."""
    seen = Counter[str]()
    for name in names:
        series = _ADDRESS.sub("", name.replace(f"{root}/", ""))
        series = _SET_OF_STRINGS.sub(lambda found: ", ".join(sorted(re.findall(r"'[^']*'", found[0]))), series)
        seen[series] += 1
        yield series if seen[series] == 1 else f"{series} #{seen[series]}"


def places(modules: Iterable[int]) -> Iterator[int]:
    """For each benchmark, from the number of its module. In lockstep, benchmarks with one place take turns.

    Each module starts afresh, so one that a revision cannot import does not put the later ones out of step.
    """
    place = -1
    for module in modules:
        place = max(place + 1, module * _PLACES_PER_MODULE)
        yield place
