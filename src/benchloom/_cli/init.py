"""`benchloom init`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from benchloom._campaign.json_schema import as_text, campaign_schema
from benchloom._campaign.parsing import parse_yaml
from benchloom._campaign.source import shipped_campaigns
from benchloom._cli.options import local
from benchloom._cli.output import program, say
from benchloom._core.errors import InputError
from benchloom._core.inputs import strings
from benchloom._store.files import making, remove

_SCHEMA = "campaign.schema.json"


def copy_campaign(
    campaign: Annotated[str, typer.Argument(help="A shipped campaign, such as recipes or node-check.")] = "quickstart",
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", callback=local, help="The file to write. Default: CAMPAIGN.yaml."
        ),
    ] = None,
) -> None:
    """Write the campaign, and beside it the schema for editors and the files that its steps name."""
    shipped = shipped_campaigns()
    if not (source := shipped.get(campaign.removesuffix(".yaml"))):
        raise InputError(f"There is no shipped campaign '{campaign}'. Choose one of: {', '.join(shipped)}.")
    target = output or Path(source.name)
    if os.path.isdir(target):
        target /= source.name
    companions = _companions(source)
    if os.path.lexists(target) or target.name in companions:
        raise InputError(f"The name {target} is taken, so nothing was written. Give another with --output.")
    files = {target.with_name(file): content for file, content in companions.items()}
    files[target] = f"# yaml-language-server: $schema={_SCHEMA}\n".encode() + source.read_bytes()
    try:
        with making(target.parent):
            _write_all(files)
    except OSError as error:
        raise InputError(f"Cannot write {error.filename or target}: {error.strerror}. Give another --output.") from None
    say(f"Edit the campaign, and then run it:\n  {program()} run {shlex.quote(str(target))}")


def _companions(campaign: Path) -> dict[str, bytes]:
    named = set(strings(parse_yaml(campaign.read_text("utf-8"))))
    files = {file.name: file.read_bytes() for file in campaign.parent.iterdir() if file.name in named}
    return {_SCHEMA: f"{as_text(campaign_schema())}\n".encode(), **files}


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
