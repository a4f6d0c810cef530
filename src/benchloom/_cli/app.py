"""Puts the commands together, and turns their errors into exit codes."""

import atexit
import gc
import io
import signal
import sys
from importlib import metadata
from pkgutil import resolve_name
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from benchloom._cli.output import flushed_output, say
from benchloom._core.errors import InputError, ServiceError, TrialsFailedError, interruptible, shortened, writing_to

_YOUNG_OBJECTS = 50_000  # Between two collections. At the usual 700, they take a third of the time of the imports.

# For each command, its function and its help. The function's parameters are the command's options.
COMMANDS = {
    "init": (
        "init:start_campaign",
        "Write a campaign for this project's asv or pytest-benchmark suite, or copy a shipped one. "
        "No file is overwritten.",
    ),
    "run": ("run:run_campaign", "Run a campaign, and print its summary."),
    "bisect": (
        "bisect:bisect_range",
        "Find the commit that made a campaign slower. Exits with 1 if it could not tell.",
    ),
    "trial": ("trial:run_trial", "Run one trial in this process, with neither Ray nor Prefect."),
    "pack": ("pack:run_pack", "Pack a fine-tuning data set into the fewest rows, with no campaign."),
    "show": ("summary:show_run", "Print a run's summary again."),
    "runs": ("runs:list_runs", "List the stored runs, with the newest first."),
    "compare": ("compare:compare_runs", "Say what got faster or slower. Exits with 1 on a regression."),
    "explain": (
        "explain:explain_runs",
        "Name the functions and operators that got slower, or say where a case's time goes.",
    ),
    "report": (
        "report:report_run",
        "Write a run's report, or a page of all runs, as one HTML file that opens offline.",
    ),
    "diagnose": ("diagnose:diagnose", "Name the defective nodes and devices. Exits with 1 if there is any."),
    "sql": ("sql:run_query", "Query the results with SQL. To pick one run, write: where run_id = run('latest')."),
    "export": ("export:export_run", "Write a run in another tool's format."),
    "import": ("import_:import_results", "Store another tool's results as runs."),
    "push": ("sharing:push_runs", "Send finished runs to a folder, a bucket or a git branch."),
    "pull": ("sharing:pull_runs", "Bring the runs that were pushed to a place into the results folder."),
    "refresh": (
        "refresh:refresh_summaries",
        "Bring the stored summaries up to date. After an upgrade, this makes queries quick again.",
    ),
    "info": ("info:print_info", "Print this machine's system info as JSON."),
    "serve": (
        "serve:serve_deployments",
        "Keep Prefect, Ray and their dashboards up, and serve campaign/default and bisect/default.",
    ),
    "env": (
        "serve:print_settings",
        'Print the variables that clients of `serve` need. Use it as: eval "$(benchloom env)".',
    ),
}


class _LazyGroup(TyperGroup):
    """Imports only the command that is called, so that the quick ones stay quick."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in COMMANDS:
            function, help = COMMANDS[args[0]]
            alone = typer.Typer(add_completion=False, rich_markup_mode=None)
            alone.command(args[0], help=help)(resolve_name(f"{__package__}.{function}"))
            self.add_command(typer.main.get_command(alone))
        return super().resolve_command(ctx, args)


app = typer.Typer(
    cls=_LazyGroup, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for name, (_, help) in COMMANDS.items():
    app.command(name, help=help)(lambda: None)  # It stands in the list of commands until it is called.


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
        with writing_to("the disk"), flushed_output(), interruptible():  # Most writers name their own place.
            app(prog_name="benchloom")
    except KeyboardInterrupt:
        sys.exit(130)
    except (InputError, ServiceError, TrialsFailedError) as error:
        say(shortened(f"error: {error}"))
        sys.exit(2 if isinstance(error, InputError) else 1)
