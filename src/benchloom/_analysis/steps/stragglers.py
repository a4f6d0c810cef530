"""Words the view `stragglers`: which rank the others wait for, what that costs, and why."""

from collections.abc import Iterator
from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from benchloom._analysis.stored import Placed
from benchloom._core.units import counted, quantity
from benchloom._store.typed import fetch

_MOST_NAMED = 3
_CAUSES = {
    "device": "The cause is its device, which is slower at the same work. Check it with `benchloom run node-check`.",
    "batches": "The cause is its batches, which hold more work. Give more data, or raise batch_size.",
    "loader": "The cause is its loader, which is late with the batches. Check its node's disk and CPUs.",
}


@dataclass(frozen=True)
class Straggler(Placed):
    series: str
    rank: int
    cause: str
    lost_seconds: float
    lost_share: float


def read_stragglers(connection: DuckDBPyConnection) -> list[Straggler]:
    """The costliest comes first."""
    return fetch(connection, Straggler, "from stragglers order by lost_share desc, case_key, series, rank")


def sentences(stragglers: list[Straggler]) -> Iterator[str]:
    for each in stragglers[:_MOST_NAMED]:
        where, case = each.place and f" ({each.place})", " ".join(filter(None, [each.case, each.series]))
        cost = f"{quantity(each.lost_seconds, 's')} a step, or {each.lost_share:.0%} of the time"
        yield f"{case and f'{case}: '}The other ranks wait for rank {each.rank}{where}: {cost}. {_CAUSES[each.cause]}"
    if others := len(stragglers[_MOST_NAMED:]):
        yield f"The view stragglers has {counted(others, 'more rank')} that the others wait for."
