"""Reads the rows of a query as values whose columns mypy can check."""

from collections.abc import Callable
from inspect import signature
from typing import TypeVar

from duckdb import DuckDBPyConnection

Row = TypeVar("Row")


def fetch(connection: DuckDBPyConnection, row: Callable[..., Row], query: str, *parameters: object) -> list[Row]:
    """`row` is a named tuple or a dataclass. Each field takes the column of its name; others are left out."""
    values = connection.execute(query, parameters).fetchall()
    columns = [column[0] for column in connection.description or []]
    places = {name: columns.index(name) for name in signature(row).parameters}
    return [row(**{name: each[place] for name, place in places.items()}) for each in values]
