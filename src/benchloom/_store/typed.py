"""Reads the rows of a query as values whose columns mypy can check."""

import json
from collections.abc import Callable
from inspect import signature
from typing import Annotated, Any, TypeVar

from duckdb import DuckDBPyConnection

Row = TypeVar("Row")
Key = TypeVar("Key")
JsonObject = Annotated[dict[str, Any], "JSON"]


def fetch(connection: DuckDBPyConnection, row: Callable[..., Row], query: str, *parameters: object) -> list[Row]:
    """`row` is a named tuple or a dataclass. Each field takes the column of its name; others are left out.

    A field of the type `JsonObject` gets its column's JSON parsed, and NULL as an empty object.
    """
    values = connection.execute(query, parameters).fetchall()
    columns = [column[0] for column in connection.description or []]
    fields = [(name, columns.index(name), f.annotation == JsonObject) for name, f in signature(row).parameters.items()]
    return [
        row(**{name: _parsed(each[place]) if is_json else each[place] for name, place, is_json in fields})
        for each in values
    ]


def fetch_column(connection: DuckDBPyConnection, cell: type[Row], query: str, *parameters: object) -> list[Row]:
    """Read a query of one column, whose values have the type `cell`."""
    return [value for (value,) in connection.execute(query, parameters).fetchall()]


def fetch_map(
    connection: DuckDBPyConnection, key: type[Key], cell: type[Row], query: str, *parameters: object
) -> dict[Key, Row]:
    """Read a query of two columns, whose values have these types."""
    rows = connection.execute(query, parameters).fetchall()
    return {name: _parsed(value) if cell == JsonObject else value for name, value in rows}


def _parsed(text: str | None) -> Any:
    return json.loads(text or "null") or {}
