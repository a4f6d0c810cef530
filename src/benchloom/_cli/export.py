"""`benchloom export`."""

from pathlib import Path

from benchloom._cli.output import say
from benchloom._errors import InputError, suggestion
from benchloom._store.files import results_folder
from benchloom._store.names import find_run
from benchloom._superbench.results import of_run, write_results


def _to_superbench(run: Path, folder: Path) -> None:
    write_results(of_run(run), folder)


_WRITERS = {"superbench": _to_superbench}


def export_run(name: str, tool: str, folder: Path, results: str | None) -> None:
    if tool not in _WRITERS:
        raise InputError(f"--to {tool}: there is no such format. {suggestion(tool, _WRITERS)}")
    run = find_run(results_folder(results), name)
    try:
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} is not empty. Choose another --output.")
        _WRITERS[tool](run, folder)
    except OSError as error:
        raise InputError(f"{folder} cannot be written to: {error.strerror}.") from None
    say(f"Run {run.name} is in {folder}")
