"""The commands that set up and run benchmarks."""

from pathlib import Path
from typing import Annotated

import typer

from benchloom._cli.commands.options import CompareTo, Margin, Ray, Results, RowFormat, Settings, Strict, Tags, local
from benchloom._cli.output import Format

app = typer.Typer()


@app.command()
def init(
    campaign: Annotated[str, typer.Argument(help="A shipped campaign, such as recipes or node-check.")] = "quickstart",
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", callback=local, help="The file to write. Default: CAMPAIGN.yaml."
        ),
    ] = None,
) -> None:
    """Copy a shipped campaign to start from. No file is overwritten."""
    from benchloom._cli.init import copy_campaign

    copy_campaign(campaign, output)


@app.command()
def run(
    campaign: Annotated[
        str | None, typer.Argument(help="A campaign file, or a shipped campaign such as quickstart.")
    ] = None,
    settings: Settings = None,
    tags: Tags = None,
    ray: Ray = None,
    resume: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="Run the missing and failed trials of this run. It needs no campaign."),
    ] = None,
    compare_to: CompareTo = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="REVISION", help="Measure this git revision too, as the working tree's baseline."),
    ] = None,
    margin: Margin = None,
    strict: Strict = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the trials in order, and run none.")] = False,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    """Run a campaign, and print its summary."""
    from benchloom._cli.run import run_campaign

    options = settings or [], tags or [], ray, results, format, resume, compare_to
    run_campaign(campaign, *options, against=against, margin=margin, strict=strict, dry_run=dry_run)


@app.command()
def bisect(
    campaign: Annotated[str | None, typer.Argument(help="A campaign file in the repository.")] = None,
    good: Annotated[str | None, typer.Option(metavar="REVISION", help="A commit from before the slowdown.")] = None,
    bad: Annotated[
        str | None, typer.Option(metavar="REVISION", help="A commit that has the slowdown. Default: HEAD.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the last search. It needs no campaign and no range.")
    ] = False,
    margin: Margin = None,
    settings: Settings = None,
    tags: Tags = None,
    ray: Ray = None,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    """Find the commit that made a campaign slower. Exits with 1 if it could not tell."""
    from benchloom._cli.bisect import bisect_range

    options = settings or [], tags or [], ray, results, margin, format
    is_answered = bisect_range(campaign, good, bad, *options, resume=resume)
    raise typer.Exit(0 if is_answered else 1)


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
def pack(
    context: typer.Context,
    tokenizer: Annotated[str, typer.Option(metavar="NAME", help="A tokenizer on the hub, or its folder.")],
    max_length: Annotated[int, typer.Option(metavar="N", help="Tokens per pack.")],
    output: Annotated[str, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")],
    files: Annotated[list[str] | None, typer.Argument(metavar="FILE...", help="Files, folders or globs.")] = None,
    hub: Annotated[str | None, typer.Option(metavar="NAME", help="A data set on the hub, in place of files.")] = None,
    config: Annotated[str | None, typer.Option(metavar="NAME", help="The hub data set's config.")] = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="The hub data set's split. Default: train.")] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option(metavar="ROLE=COLUMN", help="The columns to read, like prompt=dialogue,completion=summary."),
    ] = None,
    read: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="How to read the files: format, encoding, delimiter, quotes or header."),
    ] = None,
    chat_template: Annotated[
        str | None, typer.Option(metavar="FILE", help="How to write a chat as text: a Jinja file, or plain.")
    ] = None,
    strategy: Annotated[
        str, typer.Option(metavar="NAME", help="How to pack: optimal, greedy or best-fit.")
    ] = "optimal",
    window: Annotated[
        int | None, typer.Option(metavar="N", help="How many samples greedy or best-fit sees at once.")
    ] = None,
    max_samples_per_pack: Annotated[int | None, typer.Option(metavar="N", help="The most samples in one pack.")] = None,
    overlength: Annotated[
        str, typer.Option(metavar="POLICY", help="What to do with too long a sample: drop, truncate or error.")
    ] = "drop",
    skip_broken_rows: Annotated[
        bool, typer.Option("--skip-broken-rows", help="Count the rows that cannot be read, and go on.")
    ] = False,
    limit: Annotated[int | None, typer.Option(metavar="N", help="Read only the first N rows.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The seed for shuffling.")] = 0,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="How many processes tokenize. Default: one per core.")
    ] = None,
    cache: Annotated[bool, typer.Option(help="Reuse and keep the tokenized data.")] = True,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the packs in DIR.")] = False,
    tags: Tags = None,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    """Pack a fine-tuning data set into the fewest rows, with no campaign."""
    from benchloom._cli.pack import column_roles, data_source, run_pack
    from benchloom._core.kinds import KINDS

    settings = {key: value for key, value in context.params.items() if key in KINDS["pack"].config.model_fields}
    data = data_source(files or [], read or [], hub, config, split)
    settings |= {"data": data, "columns": column_roles(columns or [])}
    run_pack(settings, output, tags or [], results, format, overwrite=overwrite)
