"""The commands that move results in and out, and look after the machine and its services."""

import json
from pathlib import Path
from typing import Annotated

import typer

from benchloom._cli.commands.options import A_RUN, Ray, Results, RowFormat, Tags, local
from benchloom._cli.output import Format

app = typer.Typer()


@app.command()
def export(
    to: Annotated[str, typer.Option(metavar="TOOL", help="The format: superbench, torchbench, fastseq or duckdb.")],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="DIR", callback=local, help="A new or empty folder, or FILE.duckdb."),
    ],
    run: Annotated[str | None, typer.Argument(help=f"{A_RUN} Default: latest, or every run for duckdb.")] = None,
    iter_metrics: Annotated[
        bool, typer.Option("--output-iter-metrics", help="For torchbench, add each iteration's latency.")
    ] = False,
    results: Results = None,
) -> None:
    """Write a run in another tool's format."""
    from benchloom._cli.export import export_run

    export_run(run, to, output, results, iter_metrics=iter_metrics)


@app.command("import")
def import_(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="A result file of SuperBench or TorchBench, or a folder of them."),
    ],
    parser: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="PARSER", help="Read a program's output, as with nccl-tests, or traces, with torch-trace."
        ),
    ] = None,
    tags: Tags = None,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    """Store another tool's results as runs."""
    from benchloom._cli.import_ import import_results

    import_results(paths, parser, tags or [], results, format)


@app.command()
def refresh(results: Results = None) -> None:
    """Bring the stored summaries up to date. After an upgrade, this makes queries quick again."""
    from benchloom._cli.refresh import refresh_summaries

    refresh_summaries(results)


@app.command()
def info() -> None:
    """Print this machine's system info as JSON."""
    from benchloom._campaign.repository import version_at
    from benchloom.tasks.hardware.info import system_info

    print(json.dumps(system_info() | {"git_commit": version_at(Path.cwd()).git_commit}, indent=2))


@app.command()
def serve(ray: Ray = None, results: Results = None) -> None:
    """Keep Prefect, Ray and their dashboards up, and serve campaign/default and bisect/default."""
    from benchloom._cli.serve import serve_deployments

    serve_deployments(ray, results)


@app.command()
def env() -> None:
    """Print the variables that clients of `serve` need. Use it as: eval "$(benchloom env)"."""
    from benchloom._cli.serve import print_settings

    print_settings()
