"""What a kind declares about its steps' summaries."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self


@dataclass(frozen=True, kw_only=True)
class SummaryTable:
    """The table and the sentence that the terminal, the report and Prefect show for a step of this kind.

    `columns` maps metrics to the headings of the columns beside the primary figure: the metric `primary`, or else
    each series' speed. A column that no case has is left out, and so are those after the first `most_columns`.
    `sentence` is the result of a step with one figure. `caveats` maps keys and metrics to a sentence that stands beside
    the result if that key is set, or that metric is not zero. Sentences name keys and metrics in braces.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    most_columns: int | None = None
    primary: str | None = None
    sentence: str | None = None
    caveats: Mapping[str, str] = field(default_factory=dict)
    # The rest is for built-in kinds, which can have a view with a row per case and placement.
    view: str | None = None  # Its columns count as metrics.
    warns: bool = False  # Whether its column `warning` is a caveat.
    is_of_suite: bool = False  # Its series are separate benchmarks, and may be hundreds.
    relative: Sequence[str] = ()  # Its columns that compare a case with its baseline, and so are blank for that.

    def stored(self) -> dict[str, Any]:
        """The columns become pairs, because the keys of a JSON object have no order."""
        return asdict(self) | {"columns": list(self.columns.items())}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Leave out what only a later release knows."""
        known = {each.name: stored[each.name] for each in fields(cls) if each.name in stored}
        known["columns"] = dict(known.get("columns", ()))
        return cls(**known)


WITH_TIME = SummaryTable(columns={"median_seconds": "time"})
