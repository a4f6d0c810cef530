"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from benchloom._cli.output import Format
from benchloom._core.paths import refuse_url


def local(parameter: typer.CallbackParam, path: Path | None) -> Path | None:
    """The callback of each parameter that is a Path."""
    if path:
        refuse_url(path, max(parameter.opts, key=len))
    return path


Results = Annotated[
    str | None, typer.Option(metavar="DIR", help="The results folder. Default: BENCHLOOM_RESULTS, or ./results.")
]
RowFormat = Annotated[Format, typer.Option("--format", help="How to print the rows.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Set a key of the campaign to a YAML value.")
]
Tags = Annotated[list[str] | None, typer.Option("--tag", metavar="KEY=VALUE", help="Tag the run.")]
Ray = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="The Ray cluster to use. Default: RAY_ADDRESS, or an embedded one."),
]
CompareTo = Annotated[
    str | None, typer.Option(metavar="RUN", help="An earlier run to compare with, such as CAMPAIGN@previous.")
]
Margin = Annotated[
    str | None,
    typer.Option(metavar="SHARE", help="The largest change that counts as none. Default: the run's own, or 2%."),
]
Strict = Annotated[
    bool, typer.Option("--strict", help="Also fail if the comparison could not tell, or could not be made.")
]

A_RUN = "A run's id or its start, latest, CAMPAIGN@latest or CAMPAIGN@previous."
