"""Hands a run's log to Prefect, as text that each of Prefect's viewers shows as it was written."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from prefect import get_run_logger
from prefect.exceptions import MissingContextError
from rich.emoji import Emoji

from benchloom._runs.progress import handled_by

_NO_WIDTH = "\N{WORD JOINER}"


@contextmanager
def logging_to_prefect() -> Iterator[None]:
    # The filters outlast the block, as Prefect quotes a run's last state in the log after the flow has returned.
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_disarm)
    with handled_by(_PrefectHandler(logging.INFO)):
        yield


def without_markup(text: str) -> str:
    """Break up whatever rich would read as a tag, an escape or an emoji, with a character that has no width.

    `prefect deployment run --watch` prints names and logs as rich's markup. Rich's own escape would show as a
    backslash in Prefect's UI and in `prefect flow-run logs`.
    """
    text = re.sub(r"\[(?=[a-z#/@])|\\(?=\[|\Z)", rf"\g<0>{_NO_WIDTH}", text)
    return re.sub(r":(?=([^\s:]+:))", lambda found: f":{_NO_WIDTH}" if _is_emoji(f":{found[1]}") else ":", text)


def _is_emoji(code: str) -> bool:
    return Emoji.replace(code) != code


def _disarm(record: logging.LogRecord) -> bool:
    """The message takes in the traceback, which can quote a user's text too."""
    record.msg = without_markup(logging.Formatter().format(record))
    record.args = record.exc_info = record.exc_text = None
    return True


class _PrefectHandler(logging.Handler):
    """Hands a record to the step, or else the flow, in whose context it was logged."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(MissingContextError):  # As in Ray's own threads.
            get_run_logger().log(record.levelno, "%s", record.getMessage())
