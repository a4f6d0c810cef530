"""HPL's table, also inside HPCC's output: a series per problem, as VARIANT/N/NB/PxQ."""

import re
from collections import defaultdict
from collections.abc import Iterator
from statistics import harmonic_mean

from benchloom._core.errors import ProgramError, UnreadableError, WrongResultError
from benchloom._core.rows import Flag, Row
from benchloom.tasks.programs.hpcc import check_hpcc
from benchloom.tasks.programs.parsers import gives
from benchloom.tasks.programs.reading import amount, check_ending, rate, refuse_any, refuse_several, several, unreadable


@gives("flops_per_second")
def parse(text: str) -> Iterator[Row]:
    """Read the rows under the header `T/V`. Progress lines mention Gflops too, and are ignored."""
    check_hpcc(text)
    text = text.rpartition("Begin of HPL section")[2]  # HPCC's other tests print some of the same lines.
    if error := re.search(r"HPL ERROR.*(\s*>>>.*)?", text):
        raise ProgramError(f"HPL failed: {' '.join(error[0].split())[:400]}")
    refuse_any(r"[1-9]\d* tests skipped", text, "HPL")
    _, *tables = re.split(r"^\s*T/V\s+N\s+NB\s+P\s+Q\s+Time\s+Gflops.*", text, flags=re.MULTILINE)
    _, *parts = re.split(r"^[ \t]*(W[RC]\S*[ \t].*)", "".join(tables), flags=re.MULTILINE)
    if not parts or len(parts) < 2 * len(tables):
        raise UnreadableError("The output has no table of HPL, or an empty one.")
    rates = defaultdict(list)
    for line, after in zip(parts[::2], parts[1::2], strict=True):
        if not (row := re.fullmatch(r"(\S+)\s+(\d+)\s+(\d+)\s+(\d+)\s+(\d+)\s+\S+\s+(\S+)\s*(\(.*\)\s*)?", line)):
            raise unreadable(line)
        series = "{}/{}/{}/{}x{}".format(*row.groups())
        _check_residuals(series, after)
        rates[series].append(amount(row[6], line) * 1e9)
    refuse_any(r"[1-9]\d* tests completed and failed", text, "HPL")
    yield from _check_whole(text, [len(each) for each in rates.values()])
    yield from (rate("flops_per_second", harmonic_mean(each), series) for series, each in rates.items())


def _check_whole(text: str, counts: list[int]) -> list[Flag]:
    """Check the rows against HPL's own count of its tests. `counts` says how often each problem was solved."""
    refuse_several(text, "HPL", "HPLinpack", "The following parameter values", r"Finished\s+\d+ tests", "End of Tests")
    is_opened = bool(re.search("HPLinpack|HPL-NVIDIA|The following parameter values", text))
    is_ended = "End of Tests" in text and "HPLinpack" not in text.partition("End of Tests")[2]
    flags = check_ending("HPL", "the line 'End of Tests'", is_opened=is_opened, is_ended=is_ended)
    if finished := re.search(r"Finished\s+(\d+) tests", text):
        if int(finished[1]) != sum(counts):
            raise UnreadableError(
                f"HPL counts {finished[1]} test(s), but the output has {sum(counts)}. Give one whole run."
            )
    elif max(counts) > 1:
        raise several("HPL")
    return flags


def _check_residuals(series: str, text: str) -> None:
    residuals = re.findall(r"\|\|Ax-b\|\|.*=\s*(\S+)\s*\.{3,}\s*(\w+)", text)
    if not residuals:
        raise UnreadableError(f"HPL's {series} has no check of its residual, so nothing shows that it is right.")
    for residual, verdict in residuals:
        if verdict != "PASSED" and "PASSED".startswith(verdict):
            raise UnreadableError(f"The residual check of HPL's {series} is cut short.")
        if verdict != "PASSED" or re.search("nan|inf", residual, re.IGNORECASE):
            raise WrongResultError(f"Wrong result: the residual of HPL's {series} is {residual}, {verdict}.")
