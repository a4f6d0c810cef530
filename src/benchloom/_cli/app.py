"""The commands and their options. Each imports what it needs when it runs, so that the quick ones stay quick."""

import io
import signal
import sys
from importlib import metadata
from typing import Annotated

import typer

from benchloom._cli.output import Format, say
from benchloom._errors import InputError, ServiceError, TrialsFailedError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

Results = Annotated[
    str | None, typer.Option(metavar="DIR", help="The results folder. Default: BENCHLOOM_RESULTS, or ./results.")
]
RowFormat = Annotated[Format, typer.Option("--format", help="How to print the rows.")]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Set a key to a YAML value.")]
Tags = Annotated[list[str] | None, typer.Option("--tag", metavar="KEY=VALUE", help="Tag the run.")]
Ray = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="A Ray cluster. Default: RAY_ADDRESS, or an embedded one.")
]


def _version(asked: bool) -> None:
    if asked:
        print(metadata.version("benchloom"))
        raise typer.Exit


@app.callback()
def benchloom(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """Benchmark campaigns for GPU clusters and training code."""


@app.command()
def run(
    campaign: Annotated[str, typer.Argument(help="A campaign file, or a shipped campaign such as quickstart.")],
    settings: Settings = None,
    tags: Tags = None,
    ray: Ray = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the trials in order, and run none.")] = False,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    """Run a campaign, and print its summary."""
    from benchloom._cli.run import run_campaign

    run_campaign(campaign, settings or [], tags or [], ray, results, format, dry_run=dry_run)


@app.command()
def trial(
    kind: Annotated[str, typer.Argument(help="A kind of step, such as gemm.")],
    settings: Settings = None,
    tags: Tags = None,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    """Run one trial in this process, with neither Ray nor Prefect."""
    from benchloom._cli.trial import run_trial

    run_trial(kind, settings or [], tags or [], results, format)


@app.command()
def sql(
    query: Annotated[str | None, typer.Argument(help="DuckDB SQL. Without it, the views are listed.")] = None,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    """Query the results."""
    from benchloom._cli.sql import run_query

    run_query(query, results, format)


@app.command()
def serve(ray: Ray = None, results: Results = None) -> None:
    """Keep Prefect, Ray and their dashboards up, and serve campaign/default."""
    from benchloom._cli.serve import serve_deployments

    serve_deployments(ray, results)


@app.command()
def env() -> None:
    """Print what clients of `serve` need: eval "$(benchloom env)"."""
    from benchloom._cli.serve import print_settings

    print_settings()


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Stop as on Ctrl-C, which typer ends with 130.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A summary must not be lost to a terminal that lacks a character.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="benchloom")
    except (InputError, ServiceError, TrialsFailedError) as error:
        say(f"error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
