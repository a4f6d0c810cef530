"""`benchloom pack`."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from benchloom._campaign.overrides import pairs
from benchloom._campaign.parsing import parse_yaml
from benchloom._campaign.plan import make_plan
from benchloom._campaign.source import Source
from benchloom._cli.options import Results, RowFormat, Tags
from benchloom._cli.output import Format, show
from benchloom._cli.progress import showing_progress
from benchloom._cli.sql import query_table
from benchloom._cli.summary import show_summary
from benchloom._core.documents import read_json
from benchloom._core.errors import InputError, TrialsFailedError
from benchloom._core.pack_readme import README, is_pack_readme
from benchloom._core.paths import DRAFT_PREFIX, local_path
from benchloom._store.views import open_runs
from benchloom.flows.single_trial import Destination, run_here
from benchloom.tasks.packing.config import COLUMNS, Pack


def data_source(files: list[str], read: list[str], hub: str | None, config: str | None, split: str | None) -> object:
    if bool(files) == bool(hub):
        raise InputError("Give either the files to pack, or --hub NAME.")
    if files and (config or split):
        raise InputError(
            "--config and --split belong to --hub. To pack one split of a folder, give that split's files."
        )
    if hub and read:
        raise InputError("--read is for files, and a hub data set says itself how it is read. Remove it.")
    if hub:
        return {"hub": hub, "config": config, "split": split or "train"}
    return {key: _dialect_value(key, text) for key, text in pairs("--read", read)} | {"files": files}


def _dialect_value(key: str, text: str) -> object:
    """Read the value as YAML, except for a delimiter, which YAML would take for its own punctuation."""
    return text.replace("\\t", "\t") if key == "delimiter" else parse_yaml(text)


def column_roles(options: list[str]) -> dict[str, str]:
    """Read ROLE=COLUMN pairs. A column's name may hold a comma, so only a comma before a role starts another pair."""
    before_role = rf",\s*(?=(?:{'|'.join(COLUMNS)})=)"
    return dict(pairs("--columns", (pair for option in options for pair in re.split(before_role, option))))


def run_pack(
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
    step = {key: value for key, value in context.params.items() if key in Pack.model_fields}
    step |= {"data": data_source(files or [], read or [], hub, config, split), "columns": column_roles(columns or [])}
    source = Source("benchloom pack", Path.cwd(), {"name": "pack", "steps": {"pack": {"kind": "pack", **step}}})
    plan = make_plan(source, tags or [])
    folder = local_path(output, "--output")
    _check_free(folder, overwrite)
    with showing_progress():
        run = run_here(plan, results, Destination(_nearest(folder), partial(_deliver, folder, overwrite)))
    if run.failed:
        message = f"Nothing was written to {folder}."
        raise InputError(message) if run.had_bad_input else TrialsFailedError(message)
    if format.is_for_people:
        show_summary(run.folder, format, run.comparisons)
        return
    with open_runs([run.folder]) as connection:
        show(query_table(connection, "select * exclude (case_id, step, params, repeats) from pack_summary"), format)


def _check_free(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that cannot take the packs. Even `overwrite` replaces nothing but packs."""
    nearest = _nearest(folder)
    if not os.path.isdir(nearest) or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not a folder that can be written to. Choose another --output.")
    if nearest != folder:
        return
    if not overwrite and any(not path.name.startswith(DRAFT_PREFIX) for path in folder.iterdir()):
        raise InputError(f"{folder} is not empty. Choose another --output, or replace its packs with --overwrite.")
    if any(os.path.lexists(folder / name) for name in ("data", "stats.json")) and not _holds_packs(folder):
        raise InputError(f"{folder} has a data or stats.json that is not a pack's. Choose another --output.")


def _holds_packs(folder: Path) -> bool:
    try:
        is_ours = {"format_version", "packs"} <= set(read_json(folder / "stats.json", "a pack's stats"))
        return is_ours and all(re.fullmatch(r"train-\d+\.parquet", path.name) for path in (folder / "data").iterdir())
    except (OSError, ValueError, TypeError):
        return False


def _nearest(folder: Path) -> Path:
    """Return the path or its nearest parent that exists. Drafts go there, so that a rename can deliver them."""
    return next(path for path in (folder, *folder.parents) if os.path.lexists(path))


def _deliver(folder: Path, overwrite: bool, draft: Path) -> Path:
    """Move the draft in. `stats.json` is removed first and added last, so a folder that has it is whole."""
    if os.path.lexists(folder / README) and not is_pack_readme(folder / README):
        (draft / README).unlink()  # The user's own stays.
    _check_free(folder, overwrite or not any(os.path.lexists(folder / path.name) for path in draft.iterdir()))
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        return draft.rename(folder)
    (folder / "stats.json").unlink(missing_ok=True)
    if (folder / "data").exists():
        (folder / "data").rename(draft / "replaced")
    for name in ("data", README, "stats.json"):
        if (draft / name).exists():
            (draft / name).replace(folder / name)
    return folder
