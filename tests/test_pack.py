import json

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import CHATML, byte_tokenizer, chat, run_here

from benchloom._errors import InputError
from benchloom.tasks.pack.labels import IGNORE, Labeller
from benchloom.tasks.pack.planner import best_fit
from benchloom.tasks.pack.reader import Sample, read_samples


def labelled(content, template=CHATML):
    """The sample's text, and the text of its labels."""
    tokenizer = byte_tokenizer(template)
    tokens = Labeller(tokenizer)(Sample("here", content))
    return tokenizer.decode(tokens.input_ids), tokenizer.decode(tokens.labels[tokens.labels != IGNORE])


def pack_rows(tmp_path, llama, rows, **settings):
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return run_here("pack", tmp_path, data="rows.jsonl", tokenizer=llama, **settings)


@given(st.lists(st.integers(1, 50)), st.integers(50, 80))
def test_every_sample_lands_once_within_capacity(lengths, capacity):
    packs = best_fit(dict(enumerate(lengths)), capacity)
    sizes = sorted(sum(lengths[sample] for sample in pack) for pack in packs)
    assert sorted(sample for pack in packs for sample in pack) == list(range(len(lengths)))
    assert all(size <= capacity for size in sizes)
    assert len(sizes) < 2 or sizes[0] + sizes[1] > capacity


@given(st.lists(st.tuples(*[st.text("ab é\n", max_size=6)] * 2), min_size=1, max_size=3), st.booleans())
def test_only_the_assistants_words_and_endings_are_labelled(exchanges, trims):
    template = CHATML.replace("m.content", "m.content | trim") if trims else CHATML
    _, labels = labelled(chat(*(text for pair in exchanges for text in pair))["messages"], template)
    assert labels == "".join(f"{answer.strip() if trims else answer}<|end|>" for _, answer in exchanges)


def test_a_template_that_writes_the_start_token_gets_only_one():
    assert labelled(chat("q", "a")["messages"], "{{ bos_token }}" + CHATML)[0].count("<s>") == 1


def test_text_is_all_labelled_but_its_first_token():
    assert labelled("abc") == ("<s>abc<|end|>", "abc<|end|>")


def test_a_tokenizer_with_no_template_gets_a_plain_one():
    assert labelled(chat("q", "a")["messages"], None) == ("<s>user: q\nassistant: a<|end|>", "a<|end|>")


def test_a_template_that_rewrites_answers_is_refused():
    with pytest.raises(InputError, match=r"here: the chat template .* rewrites"):
        labelled(chat("q", "abcd")["messages"], CHATML.replace("m.content", "m.content[2:]"))


def test_long_samples_are_dropped_whole_and_everything_is_counted(tmp_path, llama):
    ran = pack_rows(tmp_path, llama, [{"text": "x" * (tokens - 2)} for tokens in (5, 12, 3)], max_length=8)
    counts = {"samples_in": 3, "samples_packed": 2, "samples_dropped": 1, "tokens": 8, "tokens_dropped": 12}
    assert ran.metrics == counts | {"packs": 1, "lower_bound": 1, "fill": 1}
    assert json.loads((ran.output / "stats.json").read_text()) == ran.metrics | {"format_version": 1, "max_length": 8}
    assert ran.flags == {"dropped-samples"}
    [row] = pq.read_table(ran.output / "data").to_pylist()
    assert (row["sample_ids"], row["seq_lengths"], row["position_ids"]) == ([0, 2], [5, 3], [0, 1, 2, 3, 4, 0, 1, 2])
    assert [index for index, label in enumerate(row["labels"]) if label == IGNORE] == [0, 5]


def test_if_nothing_fits_the_error_names_the_limit(tmp_path, llama):
    ran = pack_rows(tmp_path, llama, [{"text": "abcdef"}], max_length=4)
    assert (ran.status, ran.output.exists()) == ("failed", False)
    assert "fits in max_length 4: the shortest has 8 tokens" in ran.error


def test_datasets_opens_the_output(packs, tmp_path):
    import datasets

    rows = datasets.load_dataset(packs, cache_dir=str(tmp_path))["train"]
    assert sorted(sample for row in rows for sample in row["sample_ids"]) == list(range(12))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "a.jsonl").write_bytes('{"text": "é\u2028b"}\r\n\r\n{"text": "c"}'.encode(encoding))
    assert [sample.content for sample in read_samples("a.jsonl")] == ["é\u2028b", "c"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"text": "a"', "not JSON"),
        (b'{"text": "\xe9"}', "not UTF-8"),
        (b'{"text": "\\ud800"}', "surrogate"),
        (b'{"text": null}', "'text' must be a string"),
        (b'{"question": "a"}', "has the keys"),
        (b"[1]", "not a JSON object"),
        (b'{"messages": [{"role": "user", "content": "a"}]}', "no assistant turn"),
        (b'{"messages": [{"role": "assistant", "content": "", "tool_calls": [1]}]}', "'tool_calls' is not supported"),
    ],
)
def test_a_broken_row_is_named_by_file_and_line(tmp_path, line, message):
    (tmp_path / "a.jsonl").write_bytes(b'{"text": "fine"}\n\n' + line + b"\n")
    with pytest.raises(InputError, match=rf"a\.jsonl:3: .*{message}"):
        list(read_samples("a.jsonl"))


def test_real_chats_come_out_with_exactly_their_answers_labelled(tmp_path, llama, real_data):
    path = real_data / "sft" / "messages_gsm8k.jsonl"
    ran = run_here("pack", tmp_path, data=str(path), tokenizer=llama, max_length=4096)
    answers = [json.loads(line)["messages"][-1]["content"] for line in path.read_bytes().splitlines()]
    tokenizer, rows = byte_tokenizer(), pq.read_table(ran.output / "data").to_pylist()
    assert ran.metrics["samples_packed"] == len(answers)
    for row in rows:
        labels = tokenizer.decode([label for label in row["labels"] if label != IGNORE])
        assert labels == "".join(f"{answers[sample]}<|end|>" for sample in row["sample_ids"])
