"""Users' text, as `prefect deployment run --watch` prints it."""

from datetime import UTC, datetime

from hypothesis import example, given, settings
from hypothesis import strategies as st
from prefect.cli.flow_runs_watching import FlowRunFormatter
from prefect.client.schemas.objects import Log
from rich.console import Console

from benchloom.flows.prefect_log import without_markup

PIECES = ["[", "]", "\\", "/", ":", "b", "red", "#", "@", "=", "smile", "-text", "8", " "]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
@example("gemm[size=8] cannot read [/tmp/x] or a:b:c")
@example(r"\[red] \\[red] \[8] :b:b:")
def test_any_text_is_shown_as_it_was_written(text):
    log = Log(name="run", level=20, message=without_markup(text), timestamp=datetime.now(UTC))
    shown = Console().render_str(FlowRunFormatter().format(log)).plain
    assert shown.replace("\N{WORD JOINER}", "").endswith(f". {text}")


def test_a_text_with_no_markup_stays_the_same():
    text = r"At 12:30:45, http://127.0.0.1:4200/a\b gave [1, 2] on cuda:0: fine"
    assert without_markup(text) == text
