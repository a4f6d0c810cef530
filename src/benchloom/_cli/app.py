"""Puts the commands together, and turns their errors into exit codes."""

import atexit
import gc
import io
import signal
import sys
from importlib import metadata
from typing import Annotated

import typer

from benchloom._cli.commands import measuring, reading, upkeep
from benchloom._cli.output import flushed_output, say
from benchloom._core.errors import InputError, ServiceError, TrialsFailedError, shortened, writing_to

_YOUNG_OBJECTS = 50_000  # Between two collections. At the usual 700, they take a third of the time of the imports.

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for group in (measuring, reading, upkeep):
    app.add_typer(group.app)


def _version(asked: bool) -> None:
    if asked:
        print(metadata.version("benchloom"))
        raise typer.Exit


@app.callback()
def benchloom(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """Benchmark campaigns for GPU clusters and training code."""


def main() -> None:
    gc.set_threshold(_YOUNG_OBJECTS)
    atexit.register(gc.freeze)  # Or Python would collect every module on its way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Stop as on Ctrl-C, which typer ends with 130.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A summary must not be lost to a terminal that lacks a character.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with writing_to("the disk"), flushed_output():  # Each writer names its place. This is for the rest.
            app(prog_name="benchloom")
    except (InputError, ServiceError, TrialsFailedError) as error:
        say(shortened(f"error: {error}"))
        sys.exit(2 if isinstance(error, InputError) else 1)
