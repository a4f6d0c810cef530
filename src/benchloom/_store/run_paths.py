"""Where a run lies in a results folder, and where each of its files lies in the run. The names are a stored format."""

import os
from collections.abc import Iterator
from pathlib import Path

RUNS = "runs"  # The folder of all runs, in the results folder.
BISECTIONS = "bisections"  # Beside it, a file for each search, with what was asked for.

# These are relative to a run's folder, which also has a folder for each table.
ROW = "runs/run.parquet"
CAMPAIGN = "campaign.yaml"
PLAN = "plan.json"
LOCK = "writer.lock"
REPORT = "report.html"
UNFINISHED = "unfinished"  # A trial's row waits here from its start, in case the run's process dies before its end.
SUMMARY = "summary"
SUMMARY_TEXT = f"{SUMMARY}/summary.md"
VERDICTS_TEXT = f"{SUMMARY}/verdicts.md"
BASELINE = f"{SUMMARY}/compared_to.txt"
FAULTS = f"{SUMMARY}/faults.txt"  # Why a run with --strict did not pass, which its rows cannot tell.
CHECKSUMS = f"{SUMMARY}/checksums.json"
EXPLANATION = "explanation"  # A results folder, for the trials that profile a slowdown after the run.
LEFT_OUT = f"{EXPLANATION}/left_out.json"


def run_folder(results: Path, run_id: str) -> Path:
    return results / RUNS / run_id


def results_of(run: Path) -> Path:
    return run.parent.parent


def run_of(table_file: str) -> Path:
    return Path(table_file).parent.parent


def is_run(folder: str | Path) -> bool:
    return os.path.isfile(f"{folder}/{ROW}")


def table_file(run: Path, table: str, name: str) -> Path:
    return run / table / f"{name}.parquet"


def table_files(run: Path, table: str) -> Iterator[Path]:
    """Yield a table's files, without the hidden drafts that are being written."""
    return run.glob(f"{table}/[!.]*.parquet")


def log_file(run: Path, name: str) -> Path:
    return run / "logs" / f"{name}.log"


def output_folder(run: Path, step: str, case_id: str) -> Path:
    return run / "packed" / f"{step}-{case_id}"


def profile_folder(run: Path, name: str) -> Path:
    return run / "profiles" / name
