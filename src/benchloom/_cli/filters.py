"""The options that choose among the stored runs."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from benchloom._campaign.overrides import pairs
from benchloom._core.errors import InputError
from benchloom._store.selection import Selection

Campaigns = Annotated[
    list[str] | None, typer.Option("--campaign", metavar="NAME", help="Only runs of this campaign, or of any of these.")
]
Branches = Annotated[
    list[str] | None, typer.Option("--branch", metavar="NAME", help="Only runs of this branch, or of any of these.")
]
WithTags = Annotated[
    list[str] | None, typer.Option("--tag", metavar="KEY=VALUE", help="Only runs with this tag, or with all of these.")
]
Since = Annotated[
    str | None,
    typer.Option(metavar="DATE", help="Only runs that started on or after this day or time, in UTC. 30d: 30 days ago."),
]
Until = Annotated[
    str | None, typer.Option(metavar="DATE", help="Only runs that started on or before this day or time, in UTC.")
]

_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?(?:Z|[+-]\d\d:?\d\d)?)?)(?: UTC)?")


def selection(
    campaigns: list[str] | None,
    branches: list[str] | None,
    tags: list[str] | None,
    since: str | None,
    until: str | None,
) -> Selection:
    first = None if since is None else _span("--since", since)[0]
    last = None if until is None else _span("--until", until)[1]
    if first and last and first > last:
        raise InputError(f"--since {since} is later than --until {until}. Swap them.")
    wanted: dict[str, str] = {}
    for key, value in pairs("--tag", tags or ()):
        if wanted.setdefault(key, value) != value:
            raise InputError(f"--tag gives {key} two values, and a run must have all the tags. Give one.")
    return Selection(campaigns or (), branches or (), wanted, first, last)


def _span(option: str, text: str) -> tuple[datetime, datetime]:
    """The first and the last instant of the day, minute or second that the text names."""
    try:
        start, length = _start_and_length(text)
        return start, start + (length - timedelta.resolution)
    except (ValueError, OverflowError):
        raise InputError(
            f"{option} {text!r} is not a date. Write it like 2026-03-01, 2026-03-01T18:30, 2026-03-01T18:30+01:00, "
            "or 30d for 30 days ago."
        ) from None


def _start_and_length(text: str) -> tuple[datetime, timedelta]:
    if re.fullmatch(r"\d+d", text):
        text = str(datetime.now(UTC).date() - timedelta(days=int(text[:-1])))
    if not (match := _MOMENT.fullmatch(text)):
        raise ValueError(text)
    start, colons = datetime.fromisoformat(match[1]), text[:17].count(":")
    length = (timedelta(days=1), timedelta(minutes=1), timedelta(seconds=1))[colons]
    return start.replace(tzinfo=start.tzinfo or UTC).astimezone(UTC), length
