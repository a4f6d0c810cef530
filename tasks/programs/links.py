"""Judges nvbandwidth's matrix of the links between GPUs, in which some cells may have no figure."""

from collections import Counter
from collections.abc import Collection, Iterator

from benchloom._core.errors import ProgramError
from benchloom._core.rows import Flag, Metric, Row


def judge_links(test: str, gpus: int, measured: Collection[tuple[int, int]]) -> Iterator[Row]:
    """Count the links, and fail if a GPU has fewer than another.

    Where all have equally few, the machine is built that way, as with an island of GPUs on each socket.
    """
    missing = gpus * (gpus - 1) - len(measured)
    counts = Counter(gpu for link in measured for gpu in link)
    lacking = [str(gpu) for gpu in range(gpus) if counts[gpu] < max(counts.values())]
    if lacking and not _is_a_sample(test, gpus, len(counts), missing):
        raise ProgramError(f"nvbandwidth's {test} lacks {missing} link(s), of GPU {', '.join(lacking)}.")
    yield Metric("links", len(measured), better="higher", series=test, role="score")
    yield Metric("missing_links", missing, better="lower", series=test, role="by-product")
    if missing:
        yield Flag("missing-links")


def _is_a_sample(test: str, gpus: int, linked: int, missing: int) -> bool:
    """Whether nvbandwidth was asked for one pair, or for a few of the pairs across nodes."""
    return (linked == 2 and gpus > 3) or (test.startswith("multinode") and 2 * missing > gpus * (gpus - 1))
