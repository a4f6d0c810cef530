"""Hands a checked request to a flow that the command line calls in its own process.

The flow's parameters, which Prefect stores, can then go without their secrets.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

_T = TypeVar("_T")
# A served flow is pickled with the globals that it names. This cannot be pickled, so a flow names only `received`.
_REQUEST: ContextVar[object] = ContextVar("request", default=None)


@contextmanager
def handed_over(request: object) -> Iterator[None]:
    token = _REQUEST.set(request)
    try:
        yield
    finally:
        _REQUEST.reset(token)


def received(kind: type[_T]) -> _T | None:
    return request if isinstance(request := _REQUEST.get(), kind) else None
