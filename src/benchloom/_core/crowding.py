"""Errors come from any library or program, so only their words can tell that room was short."""

import re

OUT_OF_MEMORY = "out of memory|(can't|cannot|failed to) allocate memory|ALLOC_FAILED|bad_alloc"
_CROWDED = re.compile(
    rf"{OUT_OF_MEMORY}|fit in memory|MemoryError|already (in use|exists|running)"
    r"|\block(ed)?\b|\bbusy\b|File ?exists|No such file|temporarily unavailable",
    re.IGNORECASE,
)


def may_be_crowding(error: str) -> bool:
    """Whether another case may have caused this error, by holding memory, a port, a lock or a file."""
    return bool(_CROWDED.search(error.partition("\n")[0]))
