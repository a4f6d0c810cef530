"""Groups rows, and sorts them as people do: 1, 4, 16, and node2 before node10."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

Row = TypeVar("Row")
_NUMBER = re.compile(r"(\d{1,300}(?:\.\d+)?)", re.ASCII)


def in_order(*values: Any) -> list[tuple[int, Any]]:
    """Make a sort key of texts, numbers, and lists or mappings of those. None comes first."""
    return [_key(value) for value in values]


def _key(value: Any) -> tuple[int, Any]:
    if value is None:
        return 0, 0
    if isinstance(value, int | float):
        return 1, value
    if isinstance(value, dict | list):
        return 3, in_order(*(value.values() if isinstance(value, dict) else value))
    return 2, [float(part) if index % 2 else part for index, part in enumerate(_NUMBER.split(str(value)))]


def grouped(rows: Iterable[Row], key: Callable[[Row], Hashable]) -> list[list[Row]]:
    """The rows that agree in this key, in the order in which each group first appears."""
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return list(groups.values())
