"""The `pack` kind and command, from file to folder."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import eventually, query
from full_disk import room_for
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import CHATML, byte_tokenizer, chat, run_here
from typer.testing import CliRunner

from benchloom._cli.app import app
from benchloom._core.errors import InputError
from benchloom.tasks.data import rows as data_rows
from benchloom.tasks.packing import cache, folder
from benchloom.tasks.packing.labels import IGNORE


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCHLOOM_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def pack(llama):
    """Packs rows, or a file."""

    def run(rows, **options):
        if not isinstance(rows, str):
            write(rows)
        data = rows if isinstance(rows, str) else "rows.jsonl"
        return run_here("pack", tempfile.mkdtemp(dir=Path.cwd()), data=data, **{"tokenizer": llama, **options})

    return run


def write(rows):
    Path("rows.jsonl").write_text("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows))


def texts(*lengths):
    return [{"text": "x" * (tokens - 2)} for tokens in lengths]


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def saved(ran):
    return pq.read_table(ran.output / "data").to_pylist()


def unpacked(packs):
    for row in packs:
        first = 0
        for sample, length in zip(row["sample_ids"], row["seq_lengths"], strict=True):
            yield sample, *(row[name][first : first + length] for name in ("input_ids", "labels", "position_ids"))
            first += length
        assert first == len(row["input_ids"])


TOKENS = st.lists(st.tuples(st.integers(0, 258), st.just(IGNORE) | st.integers(0, 258)), max_size=14)


@settings(max_examples=40)
@given(
    st.lists(TOKENS, max_size=25),
    st.integers(2, 12),
    st.sampled_from(["optimal", "greedy", "best-fit"]),
    st.sampled_from(["drop", "truncate"]),
    st.booleans(),
)
def test_every_sample_lands_once_whole_with_its_labels(pack, samples, capacity, strategy, overlength, as_parquet):
    rows = [{"input_ids": [a for a, _ in each], "labels": [b for _, b in each]} for each in [[(5, 5)] * 2, *samples]]
    pq.write_table(pa.Table.from_pylist(rows), "rows.parquet")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(folder, "_TOKENS_PER_SHARD", 40)
        patch.setattr(folder, "_TOKENS_PER_ROW_GROUP", 15)
        ran = pack(
            "rows.parquet" if as_parquet else rows, max_length=capacity, strategy=strategy, overlength=overlength
        )
    expected = [
        (number, ids, [IGNORE, *labels], list(range(len(ids))))
        for number, row in enumerate(rows)
        for ids, labels in [(row["input_ids"][:capacity], row["labels"][1:capacity])]
        if set(labels) - {IGNORE} and (overlength == "truncate" or ids == row["input_ids"])
    ]
    packs, stats = saved(ran), ran.metrics
    assert sorted(unpacked(packs)) == expected
    assert max(len(row["input_ids"]) for row in packs) <= capacity
    assert (stats["packs"], stats["tokens"]) == (len(packs), sum(len(row["input_ids"]) for row in packs))
    assert (stats["samples_packed"], stats["samples_dropped"]) == (len(expected), len(rows) - len(expected))
    assert stats["tokens"] + stats["tokens_cut"] + stats["tokens_dropped"] == sum(len(r["labels"]) for r in rows)


def test_long_samples_are_dropped_whole_and_everything_is_counted(pack):
    ran = pack(texts(5, 12, 3), max_length=8)
    samples = {"samples_in": 3, "samples_packed": 2, "samples_dropped": 1}
    tokens = {"tokens_in": 20, "tokens": 8, "tokens_dropped": 12}
    nothing = dict.fromkeys(["samples_cut", "samples_broken", "samples_reworded", "tokens_cut"], 0)
    assert ran.metrics == samples | tokens | nothing | {"packs": 1, "lower_bound": 1, "greedy_packs": 1, "fill": 1}
    assert json.loads((ran.output / "stats.json").read_text()) == ran.metrics | {"format_version": 1, "max_length": 8}
    assert (ran.flags, ran.column("series")) == ({"dropped-samples"}, ["cache", "tokenize", "filter", "plan", "save"])
    [row] = saved(ran)
    assert (row["sample_ids"], row["seq_lengths"], row["position_ids"]) == ([0, 2], [5, 3], [0, 1, 2, 3, 4, 0, 1, 2])
    assert [index for index, label in enumerate(row["labels"]) if label == IGNORE] == [0, 5]


def test_long_samples_can_be_cut_or_refused(pack):
    cut = pack(texts(5, 12, 3), max_length=8, overlength="truncate")
    assert [cut.metrics[name] for name in ("tokens", "tokens_cut", "samples_cut")] == [16, 4, 1]
    assert cut.flags == {"cut-samples"}
    refused = pack(["", *texts(5, 12, 3)], max_length=8, overlength="error")
    assert "rows.jsonl:3: this row has 12 tokens, and max_length is 8" in refused.error


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (texts(18), {}, "fits in max_length 16: the shortest has 18 tokens"),
        ([chat("q" * 20, "a")], {"overlength": "truncate"}, "a token to train on within max_length 16"),
        ([], {}, "has no rows"),
        (['{"a"'], {"skip_broken_rows": True}, "Every row of"),
        ([chat("q", "a")], {"chat_template": "{{ oops"}, "not valid Jinja"),
    ],
)
def test_if_nothing_can_be_packed_the_error_says_why(pack, rows, options, message):
    ran = pack(rows, max_length=16, **options)
    assert ran.status == "failed", ran.error
    assert not ran.output.exists(), ran.error
    assert message in ran.error, ran.error


def test_broken_rows_are_skipped_only_on_request_and_keep_their_numbers(pack):
    rows = [*texts(3), "", '{"text": ', *texts(4)]
    skipping = pack(rows, max_length=8, skip_broken_rows=True)
    assert [row["sample_ids"] for row in saved(skipping)] == [[0, 2]]
    assert [skipping.metrics[f"samples_{name}"] for name in ("in", "dropped", "broken")] == [3, 1, 1]
    assert "broken-rows" in skipping.flags
    assert "rows.jsonl:3: this is not JSON" in pack(rows, max_length=8).error


def test_bad_answers_rewordings_and_hidden_reasoning_are_counted_and_flagged(pack):
    rows = [chat("q", "a") | {"label": False}, chat("q", "<think>1</think>a", "r", "<think>2</think>b"), chat("q", "a")]
    options = {"max_length": 128, "chat_template": CHATML.replace("m.content", "m.content.split('</think>')[-1]")}
    for ran in (pack(rows, **options), pack(rows, **options)):
        assert [ran.metrics[f"samples_{name}"] for name in ("dropped", "reworded", "reasoning_hidden")] == [1, 1, 1]
        assert ran.flags - {"cached-tokens"} == {"dropped-samples", "reworded-samples", "hidden-reasoning"}
        assert ran.records["details"][-1]["rewordings"] == {"words": 1}


def test_a_system_column_that_a_chats_own_system_turn_replaces_is_counted(pack):
    own = {"messages": [{"role": "system", "content": "Be brief."}, *chat("q", "a")["messages"]]}
    rows = [own | {"system": "Be rude."}, own | {"system": "Be brief. "}, own, chat("q", "a") | {"system": "Be rude."}]
    ran = pack(rows, max_length=128)
    assert (ran.metrics["samples_reworded"], ran.details["rewordings"]) == (1, {"system-column": 1})


def test_the_caches_key_changes_with_any_file_of_the_code(monkeypatch):
    tasks = Path(shutil.copytree(Path(cache.__file__).parent, "tasks/packing")).parent
    monkeypatch.setattr(cache, "__file__", str(tasks / "packing" / "cache.py"))
    keys, sources = {cache.entry_for([])}, list(tasks.rglob("*.py"))
    for source in sources:
        source.write_text(source.read_text(encoding="utf-8") + "\n", encoding="utf-8")
        keys.add(cache.entry_for([]))
    assert len(keys) == 1 + len(sources)


def test_the_packs_are_the_same_for_any_number_of_workers(pack, monkeypatch):
    monkeypatch.setattr(data_rows, "ROWS_PER_CHUNK", 70)
    rows = [chat("q" * (n % 37), "a" * (n % 11)) for n in range(1000)]
    one, four = (pack(rows, max_length=128, workers=count, cache=False) for count in (1, 4))
    assert [ran.records["details"][0]["workers"] for ran in (one, four)] == [1, 4]
    assert saved(one) == saved(four)
    assert sorted(sample for sample, *_ in unpacked(saved(four))) == list(range(1000))


def test_the_cache_serves_only_equal_content_tokenizer_and_template(pack, t5):
    rows = [chat("q", "a"), chat("r", "b")]
    first, again = pack(rows, max_length=64), pack(rows, max_length=64)
    assert (first.flags, again.flags, saved(again)) == (set(), {"cached-tokens"}, saved(first))
    assert "tokenize" not in again.column("series")
    assert pack(rows, max_length=32, strategy="greedy").flags == {"cached-tokens"}
    for changed in ({"chat_template": "plain"}, {"tokenizer": t5}, {"limit": 1}, {"cache": False}):
        assert pack(rows, max_length=64, **changed).flags == set()
    assert pack(rows[::-1], max_length=64).flags == set()
    for tokens in Path("cache").glob("tokens/*/labels"):
        os.truncate(tokens, 8)
    mended = pack(rows, max_length=64)
    assert (mended.flags, saved(mended)) == (set(), saved(first))


def test_the_cache_drops_its_oldest_entries_and_nothing_else(pack, monkeypatch):
    monkeypatch.setenv("BENCHLOOM_CACHE_GB", "2e-6")  # Room for two.
    for name in ("mine", ".git"):
        Path("cache/tokens", name).mkdir(parents=True)
        Path("cache/tokens", name, "kept").write_bytes(bytes(5000))
        os.utime(Path("cache/tokens", name, "kept"), (1, 1))
    used = [bool(pack(texts(tokens), max_length=128).flags) for tokens in (100, 101, 100, 102, 100, 101)]
    assert used == [False, False, True, False, True, False]
    assert len(list(Path("cache/tokens").glob("*/kept"))) == 2


def test_datasets_opens_the_output(packs, tmp_path):
    import datasets

    rows = datasets.load_dataset(packs, cache_dir=str(tmp_path))["train"]
    assert sorted(sample for row in rows for sample in row["sample_ids"]) == list(range(12))


def command(llama, *options):
    arguments = ["pack", "rows.csv", "--tokenizer", llama, "--max-length", "64", "--format", "json", *options]
    return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)


def test_the_command_tells_people_what_it_dropped(llama):
    Path("rows.csv").write_text(f"prompt,completion\nq,a\nq,{'a' * 99}\n")
    shown = (
        CliRunner().invoke(app, ["pack", "rows.csv", "--tokenizer", llama, "--max-length", "64", "-o", "out"]).stdout
    )
    headings, figures = shown.splitlines()[1:3]
    assert (headings.split()[-2:], figures.split()[-2:]) == (["samples", "dropped"], ["1", "1"])
    assert "! dropped-samples: " in shown


def test_the_command_stores_a_run_and_replaces_packs_only_when_asked(llama):
    Path("rows.csv").write_text("Said;Reply, short\n" + "".join(f"q;{'a' * n}\n" for n in (25, 25, 2, 2)))
    Path("mine.jinja").write_text(CHATML.replace("{{ m.role }}", ""))
    options = ["--columns", "prompt=said,completion=Reply, short", "--chat-template", "mine.jinja", "-o", "new/packs"]
    [row] = command(llama, *options, "--max-length", "45")
    assert [row[name] for name in ("packs", "tokens", "above_bound", "saving_over_unpacked")] == [2, 90, 0, 0.5]
    assert row["saving_over_greedy"] == pytest.approx(1 / 3)
    assert query("results", "select count(*) from pack_summary where tokenize_seconds * save_seconds > 0") == [(1,)]
    command(llama, *options, "--max-length", "45", "--overwrite")
    assert "PackCollator" in Path("new/packs/README.md").read_text()
    Path("new/packs/README.md").write_text("Mine")
    with pytest.raises(InputError, match="is not empty"):
        command(llama, *options)
    with pytest.raises(InputError, match="Nothing was written"):
        command(llama, "-o", "new/packs", "--overwrite")
    assert json.loads(Path("new/packs/stats.json").read_text())["max_length"] == 45
    command(llama, *options, "--overwrite")
    assert json.loads(Path("new/packs/stats.json").read_text())["max_length"] == 64
    assert names_in("new/packs") == ["README.md", "data", "stats.json"]
    assert Path("new/packs/README.md").read_text() == "Mine"
    Path("new/packs/data/mine.csv").touch()
    with pytest.raises(InputError, match="not a pack's"):
        command(llama, *options, "--overwrite")
    for name in ("data/mine.csv", "stats.json"):  # What is left is laid out like any data set from the hub.
        Path("new/packs", name).unlink()
    with pytest.raises(InputError, match="not a pack's"):
        command(llama, *options, "--overwrite")


@pytest.mark.parametrize("is_cached", [True, False])
def test_a_full_disk_is_named_in_one_line_and_leaves_nothing(llama, is_cached):
    Path("rows.csv").write_text("q~a\n" * 5000)
    options = ["--read", "delimiter=~", "--read", "header=[prompt, completion]", "--workers", "1"]
    if is_cached:  # Then the packs are the first large file, and otherwise the tokens are.
        assert command(llama, *options, "-o", "first")[0]["samples_packed"] == 5000
    with pytest.raises(InputError, match="Nothing was written"), room_for(200_000):
        command(llama, *options, "-o", "new/packs", "--cache" if is_cached else "--no-cache")
    [(error,)] = query("results", "select split_part(error, chr(10), 1) from trials where status = 'failed'")
    assert error == f"Cannot write to the disk of {Path.cwd()}: File too large. Free some space."
    assert {path.name for path in Path().iterdir()} <= {"rows.csv", "first", "results", "cache"}


def test_an_interrupted_pack_leaves_nothing(llama):
    write([json.dumps(chat("q" * 300, "a"))] * 100_000)
    arguments = ["rows.jsonl", "--tokenizer", llama, "--max-length", "512", "--workers", "2", "-o", "packs"]
    with subprocess.Popen([sys.executable, "-m", "benchloom", "pack", *arguments], start_new_session=True) as process:
        eventually(lambda: any(path.stat().st_size for path in Path("cache").glob("tokens/*/labels")))
        os.killpg(process.pid, signal.SIGINT)
    assert process.returncode == 130
    assert (names_in("."), names_in("cache/tokens")) == (["cache", "results", "rows.jsonl"], [])
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def test_real_chats_come_out_with_exactly_their_answers_labelled(pack, real_data):
    path = real_data / "sft" / "messages_gsm8k.jsonl"
    answers = [json.loads(line)["messages"][-1]["content"] + "<|end|>" for line in path.read_bytes().splitlines()]
    samples, tokenizer = sorted(unpacked(saved(pack(str(path), max_length=4096)))), byte_tokenizer()
    assert [tokenizer.decode([each for each in labels if each != IGNORE]) for _, _, labels, _ in samples] == answers


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("alpaca_instructions.json", 1100),
        ("messages_parts.jsonl", 50),
        ("messages_toolcalls.jsonl", 86),
        ("messages_toolcalls_multiturn.jsonl", 55),
        ("prompt_completion.jsonl", 1800),
        ("qa_gsm8k_train.jsonl", 7473),
        ("sharegpt_fastchat.json", 500),
        ("summaries_mts_dialog.csv", 1201),
        ("text_wikisql.jsonl", 1000),
    ],
)
def test_each_real_file_packs_whole(pack, real_data, name, rows):
    columns = {"prompt": "dialogue", "completion": "section_text"} if name.endswith("csv") else {}
    ran = pack(str(real_data / "sft" / name), max_length=2**16, columns=columns, workers=2)
    assert ran.metrics["samples_in"] == ran.metrics["samples_packed"] == rows
