"""The table that the GPU check leaves."""

import traceback
from collections.abc import Iterator
from typing import NamedTuple, Self

from benchloom._core.tables import Table, markdown
from benchloom._core.units import number


class Figure(NamedTuple):
    check: str
    measured: str = ""
    baseline: str = ""
    ratio: str = ""
    aim: str = ""
    outcome: str = "ok"  # Or skipped, missed, failed.
    note: str = ""

    @classmethod
    def beside(
        cls,
        check: str,
        value: float,
        unit: str,
        name: str,
        baseline: float,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> Self:
        """The bounds are for the ratio of `value` to `baseline`."""
        ratio = value / baseline
        aim = f"{at_least:g} to {at_most:g}" if at_most else f"{at_least:g} or more" if at_least else ""
        outcome = "ok" if (at_least or ratio) <= ratio <= (at_most or ratio) else "missed"
        return cls(check, f"{number(value)} {unit}", f"{name}: {number(baseline)}", f"{ratio:.2f}", aim, outcome)


def or_failure(check: str, figures: Iterator[Figure]) -> Iterator[Figure]:
    """The figures, and where they raise, a row that says so. The checks after this one still run."""
    try:
        yield from figures
    except Exception as error:
        traceback.print_exc()
        yield Figure(check, outcome="failed", note=f"{type(error).__name__}: {error}".partition("\n")[0][:300])


def as_markdown(figures: list[Figure]) -> str:
    return markdown(Table([name.capitalize() for name in Figure._fields], figures))
