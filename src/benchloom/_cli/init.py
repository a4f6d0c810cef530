"""`benchloom init`."""

import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from benchloom._campaign.json_schema import as_text, campaign_schema
from benchloom._campaign.parsing import parse_yaml
from benchloom._campaign.repository import Repository
from benchloom._campaign.source import shipped_campaigns
from benchloom._cli.options import local
from benchloom._cli.output import program, say
from benchloom._core.errors import InputError
from benchloom._core.inputs import strings
from benchloom._formats.suites import CAMPAIGN
from benchloom._formats.suites.campaign import campaign_text
from benchloom._formats.suites.finding import Suite, find_suites
from benchloom._store.files import making, remove

_SCHEMA = "campaign.schema.json"


def start_campaign(
    campaign: Annotated[
        str | None,
        typer.Argument(
            help="A shipped campaign, such as recipes or node-check. "
            "Default: one for the suites in this folder, or else quickstart."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", callback=local, help="The file to write. Default: CAMPAIGN.yaml."
        ),
    ] = None,
) -> None:
    """Write the campaign, and beside it the schema for editors and the files that its steps name."""
    if campaign is None and (suites := find_suites(Path())):
        _write_for_suites(suites, _target(output, f"{CAMPAIGN}.yaml"))
    else:
        _copy_shipped("quickstart" if campaign is None else campaign, output)


def _write_for_suites(suites: list[Suite], target: Path) -> None:
    _write_campaign(target, campaign_text(suites, target.parent).encode(), {})
    for suite in suites:
        say(f"Found a suite for {suite.kind} in {suite.path}")
    run = f"{program()} run {shlex.quote(str(target))}"
    say(f"Measure it:\n  {run}")
    if revision := _main_line():
        say(f"Or compare your working tree with {revision}:\n  {run} --against {revision} --margin 10%")
    if saved := dict.fromkeys(str(suite.results) for suite in suites if any(suite.results.glob("*/*.json"))):
        say(f"To keep the results that you have:\n  {program()} import {shlex.join(saved)}")


def _main_line() -> str | None:
    """The revision that a change is most likely to be compared with, if this is a repository with commits."""
    for revision in ("main", "master", "HEAD"):
        with suppress(InputError):
            Repository.around(Path()).commit(revision)
            return revision
    return None


def _copy_shipped(campaign: str, output: Path | None) -> None:
    shipped = shipped_campaigns()
    if not (source := shipped.get(campaign.removesuffix(".yaml"))):
        raise InputError(f"There is no shipped campaign '{campaign}'. Choose one of: {', '.join(shipped)}.")
    named = set(strings(parse_yaml(source.read_text("utf-8"))))
    companions = {file.name: file.read_bytes() for file in source.parent.iterdir() if file.name in named}
    _write_campaign(target := _target(output, source.name), source.read_bytes(), companions)
    say(f"Edit the campaign, and then run it:\n  {program()} run {shlex.quote(str(target))}")


def _target(output: Path | None, name: str) -> Path:
    target = output or Path(name)
    return target / name if os.path.isdir(target) else target


def _write_campaign(target: Path, content: bytes, companions: dict[str, bytes]) -> None:
    companions = {_SCHEMA: f"{as_text(campaign_schema())}\n".encode(), **companions}
    if os.path.lexists(target) or target.name in companions:
        raise InputError(f"The name {target} is taken, so nothing was written. Give another with --output.")
    files = {target.with_name(file): each for file, each in companions.items()}
    files[target] = f"# yaml-language-server: $schema={_SCHEMA}\n".encode() + content
    try:
        with making(target.parent):
            _write_all(files)
    except OSError as error:
        raise InputError(f"Cannot write {error.filename or target}: {error.strerror}. Give another --output.") from None


def _write_all(files: dict[Path, bytes]) -> None:
    """If one file cannot be written, remove the new ones, which the next attempt would keep as the user's own."""
    new = [path for path in files if not os.path.lexists(path)]
    try:
        for path, content in files.items():
            _write_unless_there(path, content)
    except OSError:
        for path in new:
            remove(path)
        raise


def _write_unless_there(path: Path, content: bytes) -> None:
    try:
        with path.open("xb") as file:
            file.write(content)
        say(f"Wrote {path}")
    except FileExistsError:
        if not os.path.isfile(path) or path.read_bytes() != content:
            say(f"Kept your {path}, which differs from Benchloom's. The campaign will use yours.")
