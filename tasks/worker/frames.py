"""Keeps a benchmark's time from depending on the depth at which it is called.

CPython stores frames in chunks of 16 KB. It maps a chunk when a call does not fit in the last one, and unmaps it when
that call returns. A hot call that happens to lie on such a border can make the same code take five times as long.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_SLOTS = 2**16  # A chunk doubles until its first frame fits, so this one leaves 512 KB free. Neither is touched.


def in_one_chunk(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """The frames of all that the function calls on its thread share one chunk, over a thousand calls deep."""

    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        inspect.currentframe()  # Makes its large object now. A benchmark that walks the stack would pay for that.
        return function(*args, **kwargs)

    call.__code__ = call.__code__.replace(co_stacksize=_SLOTS)
    return wraps(function)(call)
