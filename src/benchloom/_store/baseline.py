"""The run that another was told to compare itself with."""

from pathlib import Path

from benchloom._store import run_paths
from benchloom._store.files import write_text


def set_baseline(run: Path, baseline: Path) -> None:
    write_text(run / run_paths.BASELINE, f"{baseline.name}\n")


def noted_baseline(run: Path) -> Path | None:
    note = run / run_paths.BASELINE
    name = note.read_text("utf-8", errors="replace").strip() if note.is_file() else ""
    return run.parent / Path(name).name if name else None


def baseline_of(run: Path) -> Path | None:
    """The folder of the run's baseline. None if it has none, or if that run is no longer beside this one."""
    noted = noted_baseline(run)
    return noted if noted and run_paths.is_run(noted) else None
