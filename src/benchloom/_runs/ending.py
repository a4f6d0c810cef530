"""However a run ends, it gets its status, its summaries and its report."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from benchloom._analysis.report.html import prepare
from benchloom._analysis.report.page import write_report
from benchloom._analysis.summary import Answer, write_summaries
from benchloom._analysis.verdicts.compare import Comparisons
from benchloom._core.errors import StorageError, interruptible
from benchloom._runs.progress import log
from benchloom._store import run_paths
from benchloom._store.definitions import all_views, needed_by
from benchloom._store.files import write_text
from benchloom._store.writer import RunWriter, storing


@contextmanager
def running(
    run: RunWriter,
    nodes: Mapping[str, Any],
    has_failed: Callable[[], bool],
    comparisons: Comparisons | None = None,
    *,
    with_report: bool = True,
) -> Iterator[None]:
    run.set_status("running")
    try:
        run.add_nodes(nodes)
        with interruptible():
            yield
    except BaseException as error:
        with suppress(StorageError):  # The first error says more.
            _end(run, "crashed" if isinstance(error, Exception) else "cancelled", comparisons, with_report=with_report)
        raise
    _end(run, "failed" if has_failed() else "ok", comparisons, with_report=with_report)


def prepare_ending() -> None:
    """Do now, while the services start, what the end of any run would do first."""
    prepare()
    needed_by(all_views())
    pa.Table.from_pylist([{"first": 0}])  # This looks for pandas, and imports it.


def _end(run: RunWriter, status: str, comparisons: Comparisons | None, *, with_report: bool) -> None:
    run.set_status(status)
    with storing(run.folder), interruptible():
        answer = write_summaries(run.folder, comparisons)
    log.info("Run %s ended as %s", run.id, status)
    if with_report and (page := _report(run.folder, comparisons, answer)):
        log.info("Its report is %s", page)


def note_strict_faults(run: Path, faults: list[str], comparisons: Comparisons) -> None:
    """A run's rows do not say that it was strict, so without this note its report could call it ok."""
    note = run / run_paths.FAULTS
    if faults or note.exists():
        with storing(run):
            if faults:
                write_text(note, " ".join(faults))
            else:
                note.unlink()
        _report(run, comparisons)


def _report(run: Path, comparisons: Comparisons | None, answer: Answer | None = None) -> Path | None:
    try:
        return write_report(run, comparisons=comparisons, answer=answer)
    except Exception as error:  # The results are whole, and `benchloom report` can try again.
        log.warning("Its report was not written: %s: %s", type(error).__name__, error)
        return None
