"""Chooses runs by their campaign, tags, branch and date."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from duckdb import DuckDBPyConnection

_CHOSEN = """
    create table chosen as
    select run_id
    from runs
    where (len($campaigns::varchar[]) = 0 or list_contains($campaigns::varchar[], campaign))
        and (len($branches::varchar[]) = 0 or list_contains($branches::varchar[], git_branch))
        and json_contains(coalesce(tags, '{}'), $tags::varchar)
        and ($since::timestamptz is null or started_at >= $since::timestamptz)
        and ($until::timestamptz is null or started_at <= $until::timestamptz)
"""


@dataclass(frozen=True)
class Selection:
    """The runs of any of the campaigns and any of the branches, that have all the tags. Both times are included."""

    campaigns: Sequence[str] = ()
    branches: Sequence[str] = ()
    tags: Mapping[str, str] = field(default_factory=dict)
    since: datetime | None = None
    until: datetime | None = None

    def choose(self, connection: DuckDBPyConnection) -> None:
        """Make the table `chosen`, with the `run_id` of each such run."""
        lists = {"campaigns": list(self.campaigns), "branches": list(self.branches)}
        connection.execute(_CHOSEN, lists | {"tags": json.dumps(self.tags), "since": self.since, "until": self.until})

    def __str__(self) -> str:
        """What it asks for, in words. It is empty if it chooses every run."""
        return ", ".join(self._conditions())

    def _conditions(self) -> Iterator[str]:
        for noun, names in (("campaign", self.campaigns), ("branch", self.branches)):
            if names:
                yield f"{noun} {' or '.join(names)}"
        yield from (f"tag {key}={value}" for key, value in self.tags.items())
        for word, time in (("since", self.since), ("until", self.until)):
            if time:
                yield f"{word} {time:%Y-%m-%d %H:%M %Z}"
