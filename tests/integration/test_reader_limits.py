"""Every reader of users' files refuses what is past its limit of size or nesting, in a short message."""

import json
from pathlib import Path

import pytest
from fleets import command

from benchloom._campaign.plan import load_plan
from benchloom._core.documents import JSON_DEPTH, MIB
from benchloom._core.errors import InputError
from benchloom.tasks.data.reader import read_rows
from benchloom.tasks.kinds.seq2seq.config import Seq2seq
from benchloom.tasks.kinds.seq2seq.corpus import read_corpus

RULES = "superbench: {rules: {r: {categories: A, function: value, criteria: 'lambda x: x > 1', metrics: b/m}}}"


def planned(step, *settings):
    Path("c.yaml").write_text(f"steps:\n  s: {step}")
    return load_plan("c.yaml", settings)


def diagnose(*options):
    Path("s.jsonl").write_text('{"node": "a", "b/m": 1}')
    Path("rules.yaml").write_text(RULES)
    return command("diagnose", "s.jsonl", *options)


def pack_with(template):
    return planned(f"{{kind: pack, data: builtin:docstrings, tokenizer: a, max_length: 8, chat_template: {template}}}")


READERS = {
    "a.source": lambda name: read_corpus(Seq2seq(model="any", data=name)),
    "a.txt": lambda name: read_corpus(Seq2seq(model="any", data=name)),
    "a.tsv": lambda name: [row.fields for row in read_rows(name)],
    "a.jsonl": lambda name: [row.fields for row in read_rows(name)],
    "campaign.yaml": load_plan,
    "r.yaml": lambda name: diagnose("--rules", name),
    "summary.yaml": lambda name: diagnose("--summary-rules", name),
    "baseline.json": lambda name: diagnose("--rules", "rules.yaml", "--baseline", name),
    "metrics-1.json": lambda name: command("import", name),
    "results.jsonl": lambda name: command("diagnose", name),
    "fio.log": lambda name: command("import", name, "--from", "fio"),
    "a.jinja": pack_with,
    "a.py": lambda name: planned(f"{{kind: python, function: '{name}:f'}}"),
    "conda.yaml": lambda name: planned(f"{{kind: gemm, runtime_env: {{conda: {name}}}}}"),
    "pip.txt": lambda name: planned(f"{{kind: gemm, runtime_env: {{pip: {name}}}}}"),
}


def refusal(name):
    with pytest.raises(InputError) as error:
        READERS[name](name)
    assert name in str(error.value)
    assert len(str(error.value)) < 500
    return str(error.value)


@pytest.mark.parametrize("name", READERS)
def test_a_file_past_the_limit_of_size_is_refused(name):
    with Path(name).open("wb") as file:
        file.truncate(101 * MIB)
    assert ("100 MiB" if name in ("metrics-1.json", "fio.log") else "MiB") in refusal(name)


@pytest.mark.parametrize("depth", [JSON_DEPTH, 700, 5000])
@pytest.mark.parametrize("name", [name for name in READERS if name.endswith(("json", "jsonl", "yaml", "log"))])
def test_a_file_past_the_limit_of_nesting_is_refused(name, depth):
    Path(name).write_text(f'{{"name": "cpu", "node": "a", "metrics": {"[" * depth}{"]" * depth}}}')
    assert ("over 50 levels" if name.endswith("yaml") else "limit is 100 levels") in refusal(name)


def test_yaml_past_the_limit_of_values_is_refused_before_it_is_parsed():
    Path("r.yaml").write_text("[" + "1," * 200_001)
    assert "over 200,000 values" in refusal("r.yaml")


def test_python_that_its_parser_cannot_take_is_refused():
    Path("a.py").write_text("f = " + "-" * 100_000 + "1")
    assert "nested past the limit" in refusal("a.py")


def test_a_row_at_the_limit_of_nesting_is_read():
    Path("a.jsonl").write_text(text := f'{{"b": [], "a": {"[" * (JSON_DEPTH - 1)}{"]" * (JSON_DEPTH - 1)}}}')
    assert READERS["a.jsonl"]("a.jsonl") == [json.loads(text)]


def test_a_wrong_value_is_not_printed_back_whole():
    Path("baseline.json").write_text(json.dumps({"b/m": "x" * MIB}))
    assert "must be a number" in refusal("baseline.json")


@pytest.mark.parametrize("name", ["baseline.json", "results.jsonl", "metrics-1.json"])
def test_a_figure_that_stands_twice_is_refused(name):
    Path(name).write_text('{"node": "a", "b/m": 1, "b/m": 2}')
    assert "the key 'b/m' twice" in refusal(name)


def test_each_dot_of_a_key_counts_as_a_level():
    key = "runtime_env.config" + ".a" * 400
    for arguments in ([f"{{kind: gemm, matrix: {{{key}: [1]}}}}"], ["{kind: gemm}", f"steps.s.{key}=1"]):
        with pytest.raises(InputError, match="over 50 levels") as error:
            planned(*arguments)
        assert len(str(error.value)) < 500
