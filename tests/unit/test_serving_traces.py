"""Reading traces, and the prompts that are made from them."""

import gzip
import json
import os
import random
from itertools import islice
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paced_server import running
from servings import Served, prompts_for

from benchloom._core.errors import InputError
from benchloom._core.rows import Details, Flag
from benchloom.tasks.kinds.serving.load import Load
from benchloom.tasks.kinds.serving.sharing import shared_lengths

AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\r\n2023-11-16 23:59:59.5000000,40,7\r\n2023-11-17 00:00:01.0000000,9,2"
BURST = "Timestamp,Session ID,Model,Request tokens,Response tokens\n5,a,x,40,7\n6,b,x,3,0\n\n6.5,c,x,9,2\n"


def line(milliseconds, tokens, output=2, ids=None, **more):
    row = {"timestamp": milliseconds, "input_length": tokens, "output_length": output, "hash_ids": ids, **more}
    return json.dumps(row) + "\n"


def replay(text, name="trace.txt", **keys):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return prompts_for(trace=name, **keys)


def words(prompts, count, stage=1):
    return [ask.prompt["messages"][0]["content"].split() for ask in islice(prompts.asks(Load(stage, count)), count)]


def common(one, other):
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071


def facts(prompts):
    rows = list(prompts.facts())
    return next(row.facts["trace"] for row in rows if isinstance(row, Details)), [
        r.name for r in rows if type(r) is Flag
    ]


@pytest.mark.parametrize(
    ("text", "name", "flags"),
    [
        (AZURE, "azure", []),
        (AZURE.lower().replace(",", ";") + "\n;;", "azure", []),
        (f"Week 46\n\n{AZURE}", "azure", []),
        ("\ufeff" + BURST, "burstgpt", ["empty-rows"]),
        (line(2500, 9) + line(1000, 40, 7, [1]), "mooncake", []),
        (line(0.5, 40, 7, [1, 2, 3], parent_chat_id=-1) + line(2, 9, 2, [1], parent_chat_id=1), "bailian", []),
    ],
)
def test_each_format_gives_its_times_and_lengths(text, name, flags):
    prompts = replay(gzip.compress(text.encode()), "trace.gz")
    assert (facts(prompts)[0]["format"], facts(prompts)[1]) == (name, flags)
    assert [(ask.input_tokens, ask.output_tokens) for ask in islice(prompts.asks(Load(1, 2)), 2)] == [(40, 7), (9, 2)]
    at_twice_the_speed = 2 * prompts.period[0] / prompts.period[1]
    assert list(prompts.offsets(4, at_twice_the_speed, "")) == pytest.approx([0, 0.75, 1.5, 2.25])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (line(0, 9) + "\n{broken", "trace.txt:3: this is not JSON"),
        (line(0, 9) + "[1]", ":2: this is not a JSON object"),
        (line(None, 9), ":1: this row has no timestamp"),
        (line(float("nan"), 9), "timestamp must be a time"),
        (line(0, -1), "input_length must be a number of tokens, not -1"),
        (line(0, 9, True), "output_length must be"),
        (line(0, 64, ids=[1, 2, 3, 4]), "give it as block_tokens"),
        (line(0, 64, ids=[[1]]), "hash_ids must be a list"),
        (AZURE + "\nyesterday,1,1", ":4: TIMESTAMP must be a time, not 'yesterday'"),
        (AZURE + "\n2023-11-17 00:00:02,1", ":4: this row has 2 cells"),
        (AZURE + "\n2023-11-17 00:00:02,2.000,1", ":4: ContextTokens must be a number of tokens, not '2.000'"),
        ("a,b\n1,2", ":1: this is the start of no known trace"),
        ("", "no known trace"),
        (AZURE.split()[0], "has no request"),
    ],
)
def test_a_bad_row_is_named_by_its_line(text, message):
    with pytest.raises(InputError, match=message):
        replay(text)


def test_a_window_and_caps_say_what_they_left():
    text = "".join(line(1000 * second, 100 * second + 100, 10) for second in range(6)) + "{"
    keys = {"window": ["1s", 4], "length_scale": 0.5, "max_input_tokens": 120, "skip_broken_rows": True}
    told, flags = facts(prompts := replay(text, **keys))
    assert [len(each) for each in words(prompts, 3)] == [100, 120, 120]
    assert (told["inputs_cut"], told["input_tokens_cut"], told["input_tokens"], told["output_tokens"]) == (
        2,
        110,
        340,
        15,
    )
    assert (told["span_seconds"], flags) == (2, ["capped-lengths", "broken-rows"])
    with pytest.raises(InputError, match="no request in the window. Its 6 rows span 5 s"):  # noqa: RUF043
        replay(text, **keys | {"window": ["1m", "2m"]})


def test_prompts_share_their_blocks_and_nothing_with_another_lap_load_or_trial():
    text = line(0, 40, ids=[1, 2, 3]) + line(1, 48, ids=[1, 2, "x"]) + line(2, 32, ids=[2**70, 2])
    prompts = replay(text, block_tokens=16)
    first, second, third, next_lap = words(prompts, 4)
    assert 32 <= common(first, second) < 36
    others = [third, next_lap, *words(prompts, 1), *words(replay(text, block_tokens=16), 1)]
    assert max(common(first, other) for other in others) < 4
    assert [ask.shared for ask in islice(prompts.asks(Load(1, 3)), 3)] == [0, 32 / 48, 0]
    assert common(*words(replay(text, block_tokens=16, unique_prompts=True), 2)) < 4


@given(st.lists(st.text("ab", max_size=6), max_size=12))
def test_the_shared_start_is_the_longest_with_any_earlier_key(keys):
    expected = [max((common(key, each) for each in keys[:place]), default=0) for place, key in enumerate(keys)]
    assert list(shared_lengths(keys)) == expected


def test_the_real_traces_are_read_whole(real_data):
    mooncake, _ = facts(prompts_for(trace=str(real_data / "traces/mooncake_conversation_first2000.jsonl")))
    azure, _ = facts(prompts_for(trace=str(real_data / "traces/AzureLLMInferenceTrace_code.csv")))
    assert (mooncake["requests"], azure["requests"], azure["input_tokens"]) == (2000, 8819, 18_059_974)


@pytest.mark.usefixtures("patient_client")
@pytest.mark.parametrize("tokens_per_word", [1, 2])
def test_a_replay_has_the_traces_times_tokens_and_hit_rate(tokens_per_word):
    rng, rows, seen, hits = random.Random(0), [], set(), 0
    for number in range(30):
        ids = [rng.randrange(3), 10 + number][: rng.choice([1, 2, 2])]
        rows.append((100 * number, 512 * len(ids) - (len(ids) - 1) * rng.randrange(400), rng.randint(1, 6), ids))
        hits, seen = hits + 512 * (ids[0] in seen), seen | {ids[0]}
    Path("t.jsonl").write_text("".join(line(*row) for row in rows))
    with running(cache=True, tokens_per_word=tokens_per_word) as url:
        ran = Served(url=url, trace="t.jsonl", speed=20, output_tokens=128, max_output_tokens=6)
    assert (ran.error, ran.flags, ran.figures.speed, ran.figures.concurrency) == (None, set(), 20, None)
    start, total = ran.requests[0].due_seconds, sum(row[1] for row in rows)
    assert [each.due_seconds - start for each in ran.requests] == pytest.approx([row[0] / 20_000 for row in rows])
    assert [each.input_tokens for each in ran.requests] == pytest.approx([row[1] for row in rows], abs=1)
    assert [each.output_tokens for each in ran.requests] == [row[2] for row in rows]
    assert (ran.figures.cached_share, ran.figures.ideal_cached_share) == pytest.approx([hits / total] * 2, rel=0.01)


@pytest.mark.usefixtures("patient_client")
def test_each_replayed_request_is_judged_by_its_own_lengths():
    Path("t.jsonl").write_text(line(0, 100, 6) + line(1, 520, 6) + line(2, 100, 2))
    with running(context=500, ignores=["max_tokens", "max_completion_tokens"], default_tokens=6) as url:
        ran = Served(url=url, trace="t.jsonl", output_tokens=128, warmup=0)
    assert [each.mismatches for each in ran.requests] == [[], ["cut-prompts"], ["long-outputs"]]
