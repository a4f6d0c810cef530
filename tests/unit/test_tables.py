import csv
import io
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

from benchloom._core.tables import Table, as_csv, as_json, markdown, terminal
from benchloom._core.units import number


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.012345, "0.01235"), (26.149, "26.15"), (999.96, "1000"), (123456.7, "123,457"), (1.5e11 + 0.5, "1.5e+11")],
)
def test_numbers_are_rounded_for_reading(value, text):
    assert number(value) == text


def test_an_int_reads_like_its_float():
    assert [number(80), number(10**12)] == ["80", "1,000,000,000,000"]


def test_csv_defuses_formulas_and_keeps_numbers_whole():
    rows = list(csv.reader(io.StringIO(as_csv(Table(["=a", "b"], [["=1+1", -0.1234567890123], ['x,"\ny', None]])))))
    assert rows == [["'=a", "b"], ["'=1+1", "-0.1234567890123"], ['x,"\ny', ""]]


@pytest.mark.parametrize("text", ["+1", "-1+1", "@SUM(1)", " =1", "\n=1", "\x00=1", "\ufeff=1", "\uff1d1", "\t1"])
def test_csv_defuses_a_formula_behind_anything_unseen(text):
    assert list(csv.reader(io.StringIO(as_csv(Table([text], [[text]])), newline=""))) == [[f"'{text}"]] * 2


def test_csv_quotes_what_a_spreadsheet_may_split_at():
    assert as_csv(Table(["a;=1", "b"], [["c\t=1", ["d;=1"]]])) == '"a;=1",b\r\n"c\t=1","[""d;=1""]"\r\n'


@given(st.lists(st.text('ab,;"\t\r\n ').filter(lambda text: text[:1] not in ("\t", "\r")), min_size=1))
def test_csv_gives_other_text_back_as_it_was(texts):
    assert list(csv.reader(io.StringIO(as_csv(Table(texts, [texts])), newline=""))) == [texts, texts]


def test_json_is_valid_and_loses_no_column():
    text = as_json(Table(["a", "a", "b"], [[math.nan, -math.inf, {"c": [1]}]]))
    assert json.loads(text, parse_constant=pytest.fail) == [{"a": "NaN", "a_1": "-Infinity", "b": {"c": [1]}}]


@given(st.text("ab_*`[]()<>&|\\!~#; ").map(str.strip).filter(bool))
def test_text_stays_text_in_markdown(text):
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown(Table(["h"], [[text]])))
    _, cell = (token for token in tokens if token.type == "inline")
    assert [(child.type, child.content) for child in cell.children] == [("text", text)]


def test_text_stays_text_on_a_terminal():
    console = Console(file=io.StringIO())
    console.print(terminal(Table(["h"], [["[/bold] \x1b[2J :smile:"]])))
    assert r"[/bold] \x1b[2J :smile:" in console.file.getvalue()
