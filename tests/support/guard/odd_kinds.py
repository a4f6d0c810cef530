"""Kinds from another package, which a test installs."""

import os
from pathlib import Path

from pydantic import BaseModel

import benchloom


class Odd(benchloom.TimedStep):
    neutral_keys = ("log_level",)
    by_products = ("noise",)

    args: list[str] = []  # noqa: RUF012
    model: str = "linear"
    data: int = 3
    function: str = "sin"
    log_level: int = 0
    tables: dict[str, list[benchloom.File]] | None = None
    teacher: benchloom.Model | None = None
    rows: benchloom.Data | None = None


def run(trial, config):
    speed = float(os.environ.get("SPEED", "1"))
    yield from (benchloom.Iteration(seconds, samples=1) for seconds in (1, 1, 1, 2))
    yield benchloom.Metric("moves_per_second", speed, better="higher", role="speed", label="Moves")
    yield benchloom.Metric("tokens", speed, better="higher")
    yield benchloom.Metric("noise", speed, better="higher")
    yield benchloom.Metric("heat", speed, better="higher", role="by-product")


class Inner(BaseModel):
    words: benchloom.File


class Nested(benchloom.Step):
    inner: Inner | None = None


class Defaults(benchloom.Step):
    neutral_keys = ("notes",)

    words: benchloom.File = "a.txt"
    notes: benchloom.File = "b.txt"
    sets: list[benchloom.Data] = [{"hub": "org/set"}]  # noqa: RUF012
    where: Path = Path("/anywhere")


class Clashing(benchloom.Step):
    repeats: int = 5


DEFAULTS, CLASHING = benchloom.Kind(Defaults, run, needs_torch=False), benchloom.Kind(Clashing, run)
ODD, NESTED = benchloom.Kind(Odd, run, needs_torch=False), benchloom.Kind(Nested, run)
