"""iperf3's JSON: what the receiver got."""

import re
from collections.abc import Iterator
from typing import Any

from benchloom._core.documents import loads
from benchloom._core.errors import ProgramError, UnreadableError
from benchloom._core.rows import Metric, Row
from benchloom.tasks.programs.parsers import gives
from benchloom.tasks.programs.reading import (
    amount,
    document,
    has_json,
    rate,
    refuse_any,
    refuse_several,
    seconds,
    several,
)

_WAYS = {"forward": "", "reverse": "_bidir_reverse"}
_EVENT = r'^[ \t]*\{\s*"event":\s*"'  # From --json-stream.


@gives("bytes_per_second", "retransmits", "lost_share", "jitter_seconds")
def parse(text: str) -> Iterator[Row]:
    """Read iperf3's JSON.

    With --bidir, the unnamed series has the slower direction, so that a link gets the same figure from either end.
    """
    report = _report(text)
    if error := report.get("error"):
        raise ProgramError(f"iperf3 failed: {error}")
    if not (end := report.get("end")):
        raise UnreadableError("The output of iperf3 has no result under 'end'.")
    ways = {way: suffix for way, suffix in _WAYS.items() if {f"sum_received{suffix}", f"sum{suffix}"} & end.keys()}
    if len(ways) < len({each["sender"].get("sender") for each in end.get("streams", []) if "sender" in each}):
        raise UnreadableError("iperf3 sent both ways, but gives the total of only one. For --bidir, upgrade it.")
    rates = {way: _received(end, suffix) for way, suffix in ways.items()}
    if not all(rates.values()):
        raise ProgramError("iperf3's receiver got no data. Give the client's output.")
    yield rate("bytes_per_second", min(rates.values()))
    for way, suffix in ways.items():
        if series := way if len(ways) > 1 else "":
            yield rate("bytes_per_second", rates[way], series, role="by-product")
        yield from _losses(end, suffix, series)


def _report(text: str) -> dict[str, Any]:
    refuse_any(r"^\s*iperf3: (parameter error|error|interrupt)", text, "iperf3")
    others, count = re.subn(f"{_EVENT}.*", "", text, flags=re.MULTILINE)
    if not count:
        return document(text, "Run iperf3 with -J.")
    refuse_several(text, "iperf3", f'{_EVENT}start"', f'{_EVENT}end"')
    events = [loads(line) for line in re.findall(f"{_EVENT}.*", text, re.MULTILINE)]
    if has_json(others) or any(event["event"] == "start" for event in events[1:]):
        raise several("iperf3")
    return {event["event"]: event["data"] for event in events}


def _received(end: dict[str, Any], suffix: str) -> float:
    """The bytes received per second. For UDP, older versions give only what was sent, and the share that was lost."""
    if received := end.get(f"sum_received{suffix}"):
        return amount(received["bits_per_second"], "sum_received") / 8
    sent = end[f"sum{suffix}"]
    return amount(sent["bits_per_second"], "sum") / 8 * (1 - amount(sent["lost_percent"], "lost_percent") / 100)


def _losses(end: dict[str, Any], suffix: str, series: str) -> Iterator[Metric]:
    explains: dict[str, Any] = {"series": series, "role": "by-product"}
    if "retransmits" in (sent := end.get(f"sum_sent{suffix}", {})):
        yield Metric("retransmits", amount(sent["retransmits"], "retransmits"), better="lower", **explains)
    if udp := end.get(f"sum{suffix}"):
        yield Metric("lost_share", amount(udp["lost_percent"], "lost_percent") / 100, better="lower", **explains)
        yield seconds("jitter_seconds", amount(udp["jitter_ms"], "jitter_ms") / 1000, **explains)
