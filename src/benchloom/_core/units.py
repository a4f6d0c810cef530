"""Numbers in people's units. The terminal, Markdown, Prefect's artifacts and the report all word them here."""

import math
import re
from decimal import Decimal

DIGITS = 3
_SI = ((1e18, "E"), (1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1, ""))
_TIMES = ((3600, "h"), (60, "min"), (1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
_STEPS = {"s": _TIMES} | {
    unit: tuple((factor, prefix + unit) for factor, prefix in _SI) for unit in ("B", "B/s", "FLOP", "FLOP/s")
}
# Other tools give figures in such units as ms and GFLOP/s. Each maps to its size, and its base unit.
_BASES = {name: (factor, unit) for unit, steps in _STEPS.items() for factor, name in steps} | {"us": (1e-6, "s")}
_COUNTS = ((1e12, "trillion"), (1e9, "billion"), (1e6, "million"))
_SHARE = re.compile(
    r"fill|mfu|share_of_peak|(padding|data|hidden|(epoch_)?left_out|identical|error|lost|cached|good)_share"
)
_UNIT_BY_ENDING = {
    "_seconds": "s",
    "_bytes": "B",
    "epoch_flops": "FLOP",
    "bytes_per_second": "B/s",
    "flops_per_second": "FLOP/s",
}
_NEVER_NEGATIVE = re.compile(r"[mµun]?s|[kKMGT]?i?B|FLOP|.*/s")


def number(value: float, digits: int = 4) -> str:
    """Rounded for reading. The whole part keeps all its digits up to a billion."""
    if 1e9 > abs(value) >= 10 ** (digits - 1) or (value % 1 == 0 and abs(value) < 1e15):
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"


def scale(value: float | None, unit: str | None, metric: str = "") -> tuple[float, str]:
    """Return what to divide a value by for reading, and the text that then follows it."""
    return _scale(value or 1, unit, metric, DIGITS)


def quantity(value: float | None, unit: str | None = None, metric: str = "", digits: int = DIGITS) -> str:
    """Word a value like `214 GFLOP/s` or `93 µs`. The metric's name says what a value with no unit is."""
    if value is None:
        return ""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "∞" if value > 0 else "-∞"
    if unit == "money" and value >= 0:
        return cost(value)
    factor, suffix = _scale(value or 1, unit, metric, digits)
    text = _rounded(value / factor, digits)
    return (">99.9" if (text, suffix) == ("100", "%") and value < 1 and digits == DIGITS else text) + suffix


def interval(value: float, low: float | None, high: float | None, unit: str | None = None, metric: str = "") -> str:
    """Word both ends in the unit in which `quantity` shows the value, with the digits that tell them apart."""
    if low is None or high is None:
        return ""
    if low == high:
        return "all repeats equal"
    factor, suffix = scale(value, unit, metric)
    ends = lower_end(value, low, unit, metric) / factor, high / factor
    digits = next((each for each in range(DIGITS, 9) if _rounded(ends[0], each) != _rounded(ends[1], each)), DIGITS)
    return f"{_rounded(ends[0], digits)} to {_rounded(ends[1], digits)}{suffix}"


def lower_end(value: float, low: float, unit: str | None, metric: str = "") -> float:
    """Cut an interval off at zero for a time, a size, a rate or a share. Student's t can reach below it."""
    is_share = not unit and _SHARE.fullmatch(metric) and metric != "hidden_share"
    return 0 if low < 0 <= value and (is_share or _NEVER_NEGATIVE.fullmatch(_unit(unit, metric))) else low


def message_size(size: int) -> str:
    """Word a size like `4 MiB`. Messages and copies are measured at powers of two."""
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{_rounded(size / 1024**power, DIGITS)} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def ratio(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return quantity(value)
    return f"{value:.3f}" if 0.1 <= value < 1000 else _rounded(value, DIGITS)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    """Word how long a run took, to the second or the minute."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def cost(amount: float | None) -> str:
    """Word an amount of money, whose currency is not known. A small amount keeps two digits."""
    if amount is None:
        return ""
    return f"{amount:,.{max(2, 1 - math.floor(math.log10(amount or 1)))}f}"


def _unit(unit: str | None, metric: str) -> str:
    return unit or next((each for ending, each in _UNIT_BY_ENDING.items() if metric.endswith(ending)), "")


def _scale(value: float, unit: str | None, metric: str, digits: int) -> tuple[float, str]:
    if not unit and _SHARE.fullmatch(metric):
        return 0.01, "%"
    unit = _unit(unit, metric)
    given, unit = _BASES.get(unit, (1, unit))
    size = float(f"{abs(value) * given:.{digits}g}")  # Rounded first, so that 999.9 MB is 1 GB.
    if steps := _STEPS.get(unit):
        factor, name = next((step for step in steps if size >= step[0]), steps[-1])
    else:
        factor, word = next((step for step in _COUNTS if step[0] <= size < 1e15), (1, ""))
        name = f"{word} {unit}".strip()
    return factor / given, f" {name}" if name else ""


def _rounded(value: float, digits: int) -> str:
    text = number(value + 0.0, digits)  # Adding zero drops the sign of -0.0.
    return f"{Decimal(text):f}" if "e" in text and 1e-9 <= abs(value) < 1e15 else text
