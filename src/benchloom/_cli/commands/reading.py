"""The commands that answer questions about stored runs."""

from pathlib import Path
from typing import Annotated

import typer

from benchloom._cli.commands.options import A_RUN, CompareTo, Margin, Results, RowFormat, Strict, local
from benchloom._cli.output import Format
from benchloom._core.errors import InputError

app = typer.Typer()


@app.command()
def show(
    run: Annotated[str, typer.Argument(help=A_RUN)] = "latest",
    everything: Annotated[bool, typer.Option("--all", help="Also print every figure, verdict and failure.")] = False,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    """Print a run's summary again."""
    from benchloom._cli.summary import show_run

    show_run(run, results, format, everything=everything)


@app.command()
def runs(results: Results = None, format: RowFormat = Format.table) -> None:
    """List the stored runs, with the newest first."""
    from benchloom._cli.runs import list_runs

    list_runs(results, format)


@app.command()
def compare(
    first: Annotated[str, typer.Argument(metavar="RUN", help=f"The baseline. {A_RUN}")],
    second: Annotated[
        str | None,
        typer.Argument(metavar="[RUN]", help="The run to judge. Without it, the first run's cases are compared."),
    ] = None,
    margin: Margin = None,
    strict: Strict = False,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    """Say what got faster or slower. Exits with 1 on a regression."""
    from benchloom._cli.compare import compare_runs

    raise typer.Exit(0 if compare_runs(first, second, margin, results, format, strict=strict) else 1)


@app.command()
def explain(
    first: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help=f"The baseline. {A_RUN} Default: the newest with a profile.")
    ] = None,
    second: Annotated[
        str | None,
        typer.Argument(metavar="[RUN]", help="The run to explain. Without it, the first run's cases are explained."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Print every row, also those that did not change.")] = False,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    """Name the functions and operators that got slower, or say where a case's time goes."""
    from benchloom._cli.explain import explain_runs

    explain_runs(first, second, results, format, everything=everything)


@app.command()
def report(
    run: Annotated[str, typer.Argument(help=A_RUN)] = "latest",
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            callback=local,
            help="The file to write. Default: report.html in the run's folder.",
        ),
    ] = None,
    compare_to: CompareTo = None,
    results: Results = None,
) -> None:
    """Write a run's report, as one HTML file that opens offline."""
    from benchloom._cli.report import report_run

    report_run(run, output, compare_to, results)


@app.command()
def diagnose(
    source: Annotated[str, typer.Argument(metavar="RUN_OR_FILE", help="A run, or SuperBench's results-summary.jsonl.")],
    rules: Annotated[
        Path | None, typer.Option(metavar="FILE", callback=local, help="SuperBench's diagnosis rules.")
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", callback=local, help="The baseline for the rules.")
    ] = None,
    all_nodes: Annotated[bool, typer.Option("--all", help="With --rules, list every node and value.")] = False,
    write_baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", callback=local, help="Write a baseline, and no verdict.")
    ] = None,
    summary_rules: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", callback=local, help="SuperBench's summary rules, which choose the keys to summarise."
        ),
    ] = None,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    """Name the defective nodes and devices. Exits with 1 if there is any."""
    from benchloom._cli import diagnose as command

    if write_baseline:
        return command.write_baseline(source, results, write_baseline, rules, summary_rules, baseline)
    if (summary_rules and rules) or (not rules and (baseline or all_nodes)):
        raise InputError("--baseline and --all need --rules. With --summary-rules, --rules needs --write-baseline.")
    if summary_rules:
        return command.summarise(source, results, summary_rules, format)
    if rules:
        passed = command.apply_rules(source, results, rules, baseline, format, all_nodes=all_nodes)
    else:
        passed = command.compare_devices(source, results, format)
    raise typer.Exit(0 if passed else 1)


@app.command()
def sql(
    query: Annotated[str | None, typer.Argument(help="DuckDB SQL. Without it, the views are listed.")] = None,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    """Query the results with SQL. To pick one run, write: where run_id = run('latest')."""
    from benchloom._cli.sql import run_query

    run_query(query, results, format)
