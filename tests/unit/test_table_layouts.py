"""Tables as people save them are read, and an ambiguous one gets a message that names the key that settles it."""

import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from benchloom._campaign.inputs import local_inputs
from benchloom._cli.pack import data_source
from benchloom._core.data_source import Data
from benchloom._core.errors import InputError
from benchloom.tasks.data.reader import Reader, read_rows
from benchloom.tasks.kinds.seq2seq.config import Seq2seq
from benchloom.tasks.kinds.seq2seq.corpus import read_corpus
from benchloom.tasks.packing.config import COLUMNS
from benchloom.tasks.packing.shapes import recognise


def saved(name, text, encoding="utf-8", **layout):
    Path(name).write_bytes(text.encode(encoding))
    return TypeAdapter(Data).validate_python({"files": name, **layout})


def cells(data):
    """The rows as pack and train read them. seq2seq must read the same."""
    rows = [row.fields for row in read_rows(data, COLUMNS)]
    columns = dict(zip(("source", "reference"), rows[0], strict=False))
    corpus = read_corpus(Seq2seq(model="any", data=data, columns=columns))
    assert list(zip(*filter(None, [corpus.sources, corpus.references]), strict=True)) == [
        tuple(row.values()) for row in rows
    ]
    return [list(row.values()) for row in rows]


@pytest.mark.parametrize(
    ("name", "text", "rows"),
    [
        ("a.tsv", 'src\ttgt\n"Stop," I said\tHalt\nGo\tGeh\n', [['"Stop," I said', "Halt"], ["Go", "Geh"]]),
        ("a.tsv", 'src\ttgt\n"Stop\tHalt\nGo\tGeh\n', [['"Stop', "Halt"], ["Go", "Geh"]]),
        ("a.tsv", 'src\ttgt\n"Stop"\tHalt\nA 5" nail\tNagel\n', [['"Stop"', "Halt"], ['A 5" nail', "Nagel"]]),
        ("a.tsv", 'src\ttgt\n"Stop, now"\tHalt\n', [["Stop, now", "Halt"]]),
        ("a.tsv", '"src"\t"tgt"\n"Stop"\t"Halt"\n', [["Stop", "Halt"]]),
        ("a.tsv", "src\r\ttgt\r\nStop\r\tHalt\r\n", [["Stop", "Halt"]]),
        ("a.tsv", "src\ttgt\nStop\r\tHalt\r\n", [["Stop", "Halt"]]),
        ("a.csv", 'src,tgt\r"Stop\nnow",Halt\r', [["Stop\nnow", "Halt"]]),
        ("a.csv", 'src, tgt\n"Stop, now", "Halt, jetzt"\nGo, Geh\n', [["Stop, now", "Halt, jetzt"], ["Go", "Geh"]]),
        ("a.csv", 'src;tgt\nStop; "Halt"\n', [["Stop", "Halt"]]),
        ("a.csv", "prompt,completion\nTwo and two:, four\n", [["Two and two:", " four"]]),
        (
            "a.csv",
            'Text\nOne, two; three\n"A ""b"", c"\ntext, and more\n',
            [["One, two; three"], ['A "b", c'], ["text, and more"]],
        ),
        ("a.csv", 'src,tgt\nHe said, "no" to me\n', [["He said", ' "no" to me']]),
        ("a.csv", "text\nOne\n\nText\nTwo\n", [["One"], ["Text"], ["Two"]]),
        ("a.csv", "Dialogue\nsrc,tgt\nStop,Halt\n", [["Stop", "Halt"]]),
        ("a.csv", "Source,the web\n,\nid,text\n1,Stop\n", [["1", "Stop"]]),
        ("a.csv", "Source,the web\n\nsrc,tgt\nStop,Halt\n", [["Stop", "Halt"]]),
        ("a.csv", "# Saved today, by me\nsrc,tgt\nStop,Halt\n", [["Stop", "Halt"]]),
        ("a.csv", "src,tgt\r\r\nquestion,answer\r\r\nGo,Geh\r\r\n", [["question", "answer"], ["Go", "Geh"]]),
        ("a.txt", 'question\tanswer\r\nStop\t"Halt\r\njetzt"\r\n', [["Stop", "Halt\njetzt"]]),
        ("a.txt", "Dear all\nRead this, text\nYes, now\n", [["Dear all"], ["Read this, text"], ["Yes, now"]]),
        ("a.txt", "Notes\t\n\t\nid\ttext\n1\tStop\n", [["1", "Stop"]]),
        ("a.csv", "sep=,\ntext\nStop\n", [["Stop"]]),
        ("a.txt", "id;text\n1;Stop\n", [["1", "Stop"]]),
        ("a.dat", "src|tgt\nStop|Halt\n", [["Stop", "Halt"]]),
        ("a.TXT", '{"src": "Stop", "tgt": "Halt"}\n', [["Stop", "Halt"]]),
        ("a.txt", "First, text, then art\nA\ttab\nA\rCR\n", [["First, text, then art"], ["A\ttab"], ["A\rCR"]]),
    ],
)
def test_every_kind_reads_an_ordinary_file_alike(name, text, rows):
    for encoding in ("utf-8", "utf-16"):
        assert cells(saved(name, text, encoding)) == rows


OPEN_QUOTE = 'src\ttgt\n"Stop\tHalt\nnow."\tjetzt\n'


@pytest.mark.parametrize(
    ("name", "text", "message", "layout", "rows"),
    [
        (
            "a.tsv",
            OPEN_QUOTE,
            ":2: the quote .*quotes: false",
            {"quotes": False},
            [['"Stop', "Halt"], ['now."', "jetzt"]],
        ),
        ("a.tsv", OPEN_QUOTE, "quotes: true", {"quotes": True}, [["Stop\tHalt\nnow.", "jetzt"]]),
        ("a.tsv", 'src\ttgt\n"Stop"\tHalt\n', ":2: the quote", {"quotes": False}, [['"Stop"', "Halt"]]),
        ("a.csv", 'src,tgt\n"Stop" now,Halt\n', ":2: .*quotes: false", {"quotes": False}, [['"Stop" now', "Halt"]]),
        (
            "a.csv",
            "Up,down\nAsk,answer\n",
            ":1: .* no header",
            {"header": ["a", "b"]},
            [["Up", "down"], ["Ask", "answer"]],
        ),
        ("a.csv", "Up, left\ntext\n", ":1: .* no header", {"header": ["a"]}, [["Up, left"], ["text"]]),
        ("a.csv", "In,Out\nsrc,tgt\nUp,Auf\n", "set header: 2", {"header": 2}, [["Up", "Auf"]]),
        ("a.txt", "Up\tAuf\nDown\tAb\n", "format: text", {"format": "text"}, [["Up\tAuf"], ["Down\tAb"]]),
        ("a.txt", "Up\tAuf\nDown\tAb\n", "header: ", {"header": ["a", "b"]}, [["Up", "Auf"], ["Down", "Ab"]]),
        ("a.txt", "en\tde\nDown\tAb\n", "format: csv", {"format": "csv"}, [["Down", "Ab"]]),
    ],
)
def test_an_ambiguous_file_names_the_key_that_settles_it(name, text, message, layout, rows):
    with pytest.raises(InputError, match=message):
        list(read_rows(saved(name, text)))
    assert cells(saved(name, text, **layout)) == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("src,tgt\nUp,Auf\n\nsrc,tgt\nDown,Ab\n", ":4: this row repeats the header"),
        ("src,tgt\n" + "Up,Auf\n" * 30 + 'Down, "Ab"\n', ":32: a space stands before"),
    ],
)
def test_an_odd_row_is_named_and_costs_no_other(text, message):
    with pytest.raises(InputError, match=message):
        cells(saved("a.csv", text))


def test_another_encoding_or_delimiter_is_named_by_its_key():
    Path("a.csv").write_bytes("src~tgt\ncafé~Café\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"a\.csv:2: this is not UTF-8.*--read 'encoding=NAME'"):
        cells("a.csv")
    data = data_source(["a.csv"], ["encoding=cp1252", "delimiter=~"], None, None, None)
    assert cells(data) == [["café", "Café"]]
    assert Reader(data).digest() != Reader("a.csv").digest()


def test_a_pair_of_files_takes_an_encoding_and_travels_whole():
    for ending in ("source", "target"):
        Path(f"a.{ending}").write_bytes('{"café": 1}\n'.encode("cp1252"))
    config = Seq2seq(model="any", data={"files": "a", "encoding": "cp1252"})
    assert read_corpus(config).references == ['{"café": 1}']
    assert [Path(file).name for each in local_inputs(config) for file in each.files] == ["a.source", "a.target"]


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"quote": False}, "Did you mean 'quotes'"),
        ({"delimiter": ";;"}, "delimiter must be one character"),
        ({"header": False}, "header must be the number"),
        ({"encoding": "hex"}, "encoding must be one that Python knows"),
        ({"format": "text", "quotes": True}, "quotes is a key of format: csv"),
    ],
)
def test_a_wrong_key_of_the_layout_is_refused(layout, message):
    Path("a.csv").touch()
    with pytest.raises(ValueError, match=message):
        TypeAdapter(Data).validate_python({"files": "a.csv", **layout})


TEXTS = st.text(st.sampled_from('ab ,;"\t\n'), min_size=1, max_size=6).filter(str.strip)
PAIRS = st.lists(st.lists(TEXTS, min_size=2, max_size=2), min_size=1, max_size=4)


def read_or_asked(text, name):
    try:
        return [list(row.fields.values()) for row in read_rows(saved(name, text))]
    except InputError as error:
        return str(error)


@given(PAIRS, st.sampled_from(",;\t"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def _what_csv_writes(rows, delimiter, quoting):
    csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows([["src", "tgt"], *rows])
    found = read_or_asked(text.getvalue(), "a.csv")
    assert found == rows or (delimiter == "\t" and "quotes: true" in found)


def test_what_a_spreadsheet_writes_is_never_misread():
    _what_csv_writes()


def test_a_columns_name_may_change_case_from_row_to_row():
    data = saved("a.jsonl", '{"Src": "a", "TGT": "b"}\n{"src": "c", "tgt ": "d"}\n')
    corpus = read_corpus(Seq2seq(model="any", data=data))
    assert (corpus.sources, corpus.references) == (["a", "c"], ["b", "d"])


@pytest.mark.parametrize(("name", "text"), [("a.csv", 'text\n"one\ntwo\0 and"'), ("a.txt", "one\ntwo\nthree\0")])
def test_a_nul_is_named_with_its_line(name, text):
    with pytest.raises(InputError, match=":3: this line has a NUL"):
        cells(saved(name, text))


@pytest.mark.parametrize("turn", [{"content": "Hi", "role": "user"}, {"from": "human", "value": "It's me"}])
def test_messages_as_python_prints_them_are_not_taken_for_words(turn):
    for row in ({"prompt": str([turn]), "completion": "a"}, {"prompt": "a", "completion": str(turn)}):
        with pytest.raises(InputError, match="as Python prints them"):
            recognise(row, {})
    with pytest.raises(InputError, match="as Python prints them"):
        read_corpus(Seq2seq(model="any", data=saved("a.jsonl", json.dumps({"src": str([turn])}))))
    assert recognise({"prompt": "Make a list", "completion": "[{'role': 1}]"}, {})[0] == "prompt/completion"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "text,Le texte est ici\nThe sky is blue,Le ciel est bleu\n"),
        ("a.tsv", "Why is it blue?\tquestion\nIt scatters light.\tanswer\n"),
        ("a.txt", "source\tfuente\nhouse\tcasa\ndog\tperro\n"),
        ("a.csv", "Hi,text\nHow are you today,greeting\n"),
        ("a.csv", "text,0\nA longer text,1\n"),
        ("a.csv", "Text,good\nA fine film,good\nToo long,bad\n"),
        ("a.csv", 'text,"One line\nand one more"\nSome words,A second long text\n'),
        ("a.csv", "text,This is the only row.\n"),
        ("a.csv", "house,casa\n\ntext,texto\ndog,perro\n"),
    ],
)
def test_a_first_row_that_has_a_columns_name_is_not_lost_as_a_header(name, text):
    with pytest.raises(InputError, match=r"may be a row: .*header: \[NAME"):
        list(read_rows(saved(name, text), COLUMNS))
    rows = [row for row in csv.reader(io.StringIO(text), delimiter="\t" if "\t" in text else ",") if row]
    assert cells(saved(name, text, header=["a", "b"])) == rows


@pytest.mark.parametrize(
    "text",
    [
        "text,label\ngood,pos\n",
        "uid,text\n1,Stop\n",
        "text,Customer name\nA fine film,Ann Lee\n",
        "text,How much did you like it?\nA fine film,5\n",
        "prompt,completion,Notes for the reader\nSay it again,It is so,There are none here\n",
        ",text,origin\n0,A fine film,web\n",
    ],
)
def test_a_header_may_have_names_of_its_own(text):
    [row] = read_rows(saved("a.csv", text), COLUMNS)
    assert list(row.fields) == [name for name in text.partition("\n")[0].split(",") if name]


@pytest.mark.parametrize(
    ("name", "header", "rows"),
    [
        ("a.csv", "text", [[f"Hello number {number}, how are you"] for number in range(60)]),
        ("a.tsv", "src\ttgt", [*[["a", "b"]] * 30, ["'Tis so", "x"], ["and so", "y"], ["the dogs'", "z"]]),
    ],
)
def test_commas_and_apostrophes_in_prose_cost_no_row(name, header, rows):
    """Guessing the dialect that gives the most even columns would split these texts, or join these rows."""
    assert cells(saved(name, "\n".join([header, *map("\t".join, rows)]))) == rows
