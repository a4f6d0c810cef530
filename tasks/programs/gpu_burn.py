"""gpu-burn's text: a series per GPU, like `gpu/0`, with its last rate and its highest temperature."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from benchloom._core.errors import ProgramError, UnreadableError, WrongResultError
from benchloom._core.rows import Flag, Metric, Row
from benchloom.tasks.programs.parsers import gives
from benchloom.tasks.programs.reading import amount, rate, refuse_any, several, unreadable

# Carriage returns separate the readings, and a log may have lost them.
_READING = re.compile(
    r"(?P<percent>\d{1,3}(?:\.\d)?)%\s+proc'd:(?P<work>[^%\n]*?)errors:(?P<errors>[^%\n]*?)"
    r"temps:(?P<heat>(?: *(?:\d+ C|--|-))*)"
)
_WORK = re.compile(r"(\S+) \((\S+) Gflop/s\)")
_FAILURE = r"Couldn't init|Failure during compute|No clients are alive|No CUDA|terminate called|^\s*Error in "


@gives("flops_per_second", "temperature_celsius")
def parse(text: str) -> Iterator[Row]:
    verdicts = re.findall(r"^\s*GPU (\d+): (OK|FAULTY)\b", text, re.MULTILINE)
    if faulty := [gpu for gpu, verdict in verdicts if verdict == "FAULTY"]:
        raise WrongResultError(f"Wrong result: gpu-burn calls GPU {', '.join(faulty)} FAULTY.")
    readings = list(_READING.finditer(text))
    for reading in readings:
        _check_errors(reading)
    refuse_any(_FAILURE, text, "gpu-burn")
    percents = [float(reading["percent"]) for reading in readings]
    _check_whole(text, percents, len(verdicts))
    work = [_WORK.findall(reading["work"]) for reading in readings]
    if any(len(each) != len(verdicts) for each in work) or "proc'd:" in text[readings[-1].end() :]:
        raise unreadable(text[text.rfind("proc'd:") :][:200])
    temperatures = [re.findall(r"(\d+) C|--", reading["heat"]) for reading in readings]
    for place, (gpu, _) in enumerate(verdicts):
        products = [amount(each[place][0], readings[-1][0]) for each in work]
        if not (products[-1] and (gigaflops := amount(work[-1][place][1], readings[-1][0]))):
            raise ProgramError(f"gpu-burn says OK, but GPU {gpu} did no work.")
        _check_progress(gpu, percents, products)
        yield rate("flops_per_second", gigaflops * 1e9, f"gpu/{gpu}")
        if celsius := [int(each[place]) for each in temperatures if len(each) == len(verdicts) and each[place]]:
            yield Metric("temperature_celsius", max(celsius), better="lower", series=f"gpu/{gpu}", role="by-product")
    if "SIGKILL (force kill)" in text:
        yield Flag("forced-kill")


def _check_whole(text: str, percents: list[float], verdicts: int) -> None:
    tested = re.findall(r"Tested (\d+) GPUs", text)
    starts_again = re.search(r"Burning for|proc'd|\(UUID", text.partition("Tested ")[2])
    if len(tested) > 1 or starts_again or percents != sorted(percents):
        raise several("gpu-burn")
    if not verdicts or tested != [str(verdicts)]:
        raise UnreadableError("The output lacks gpu-burn's closing list, with a verdict on each GPU.")
    if not percents:
        raise ProgramError("gpu-burn says OK, but reports no work.")


def _check_progress(gpu: str, percents: list[float], products: list[float]) -> None:
    """Raise if the GPU's count stood still for far longer than its batches take. gpu-burn just repeats its last rate.

    Times are in percent of the burn. They rise in whole seconds, so a sound GPU can miss one reading or two.
    """
    rises = sorted({at for at, (old, new) in zip(percents, pairwise([0, *products]), strict=True) if new > old})
    batch = median([later - earlier for earlier, later in pairwise(rises)] or rises)
    if percents[-1] - rises[-1] >= max(2 * batch, min(4 * batch, 20), 2):
        raise ProgramError(f"gpu-burn says OK, but GPU {gpu} stopped at {rises[-1]:g}% of the burn.")
    for stop, start in pairwise(rises):
        if start - stop >= max(5 * batch, 20) and percents[bisect_left(percents, start) - 1] - stop >= 4 * batch:
            raise ProgramError(f"gpu-burn says OK, but GPU {gpu} stood still from {stop:g}% to {start:g}% of the burn.")


def _check_errors(reading: re.Match[str]) -> None:
    """Raise if a reading shows an error.

    Every reading matters, because gpu-burn resets its counts as it goes. A count can overflow to below zero.
    """
    for place, errors in enumerate(re.split(r"(?<=[ )])- ", reading["errors"])):
        if "DIED" in errors:
            raise ProgramError(f"gpu-burn's process died on GPU {place}.")
        if not (count := re.match(r"\s*(-?\d+)", errors)):
            raise unreadable(reading[0])
        if int(count[1]):
            raise WrongResultError(f"Wrong result: gpu-burn counts {count[1]} error(s) on GPU {place}.")
