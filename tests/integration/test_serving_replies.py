"""Whether a reply is the one that was asked for, and how each form of its tokens is timed."""

import json
from pathlib import Path

import pytest
from commands import query
from hypothesis import given
from hypothesis import strategies as st
from paced_server import running
from servings import Served, answered, planned, stored

from benchloom._core.rows import Request
from benchloom.tasks.kinds.serving.mismatches import Habits, Payload, mismatches
from benchloom.tasks.kinds.serving.prompts import count_words
from benchloom.tasks.kinds.serving.reply import Reply
from benchloom.tasks.kinds.serving.tally import Tally

WORD, BLANK = {"content": " word"}, {"content": ""}
LIMITS = {"ttft": 60, "tpot": 60, "latency": 60}


def read(chunks, tokens, *, asked=None, words=100, counted=110, pause=0, **usage):
    """From pairs of a time and a delta."""
    reply = Reply(row := Request(1, None, 0.0, 0.0))
    for time, delta in chunks:
        reply.add("message", json.dumps({"choices": [{"delta": delta}]}), time)
    usage = tokens and {"completion_tokens": tokens, "prompt_tokens": counted, **usage}
    reply.add("message", json.dumps({"choices": [{"finish_reason": "length"}], "usage": usage}), chunks[-1][0])
    reply.finish()
    row.mismatches = mismatches(Payload(b"", words, asked or tokens), row, reply, Habits(token_seconds=0.02), pause)
    return row


def paced(deltas, first=0.3, step=0.02, together=1):
    return [(first + step * (place // together), delta) for place, delta in enumerate(deltas)]


def tpot(row):
    return (row.ended_seconds - row.chunk_seconds[0]) / (row.output_tokens - row.first_tokens)


def served(pace, **keys):
    with running(**pace) as url:
        return Served(**{"url": url, "requests": 2, "warmup": 0, "limits": LIMITS, **keys})


@pytest.mark.parametrize(
    ("chunks", "tokens"),
    [
        (paced([WORD] * 40, step=0), 40),
        (paced([WORD] * 40, step=0), None),
        (paced([WORD] * 6, step=0.0001), 6),
        ([(0.9, {"content": " word" * 40})], 40),
        ([(0.001, {"role": "assistant"}), *paced([WORD] * 40, step=0)], 40),
        ([(0.1, WORD), *paced([WORD] * 39, first=0.9, step=0)], 40),
        (paced([WORD] * 120, step=0.4, together=20), 120),
    ],
)
def test_a_stream_that_was_held_back_is_buffered(chunks, tokens):
    assert read(chunks, tokens, asked=120).mismatches == ["buffered-stream"]


@given(st.floats(0.0005, 30), st.floats(0.000501, 0.5), st.integers(1, 8), st.integers(2, 40), st.booleans())
def test_a_sound_decoder_is_never_accused_and_gets_its_true_pace(first, each, size, steps, as_one_chunk):
    """Each step makes `size` tokens. Two steps at 0.5 ms a token lie on the limit itself, where rounding decides."""
    deltas = [{"content": " word" * size}] * steps if as_one_chunk else [WORD] * size * steps
    row = read(paced(deltas, first, each * size, 1 if as_one_chunk else size), size * steps)
    assert (row.mismatches, tpot(row)) == ([], pytest.approx(each))


@pytest.mark.parametrize(("decoding", "found"), [(0.004, []), (0.25, ["buffered-stream"])])
def test_a_servers_own_clock_can_show_that_it_is_that_fast(decoding, found):
    reply = Reply(row := Request(1, None, 0.0, server_decode_seconds=decoding))
    for time, delta in paced([WORD] * 40, step=0.0001):
        reply.add("message", json.dumps({"choices": [{"delta": delta}]}), time)
    assert mismatches(Payload(b"", 1, 40), row, reply, Habits()) == found


def test_neither_a_pause_of_the_client_nor_hidden_reasoning_is_a_buffer():
    late = [(max(time, 0.6), delta) for time, delta in paced([WORD] * 100)]
    assert (read(late, 100).mismatches, tpot(read(late, 100))) == ([], pytest.approx(0.02))
    at_once = paced([WORD] * 10, step=0)
    assert [read(at_once, 10, pause=pause).mismatches for pause in (0.2, 0.02)] == [[], ["buffered-stream"]]
    assert read([(2, WORD)], 91, completion_tokens_details={"reasoning_tokens": 90}).mismatches == []


@pytest.mark.parametrize(
    ("chunks", "tokens", "is_long"),
    [
        (paced([WORD] * 20), 21, False),
        (paced([{"content": " word" * 6}] * 4), 24, False),
        (paced([WORD] * 23), 23, True),
        (paced([WORD] * 50), None, True),
        (paced([WORD, BLANK] * 20), None, False),
    ],
)
def test_a_reply_may_finish_its_step_and_no_more(chunks, tokens, is_long):
    assert read(chunks, tokens, asked=20).mismatches == ["long-outputs"] * is_long


def test_a_prompt_is_cut_if_it_has_far_fewer_tokens_than_words():
    rows = [read(paced([WORD] * 3), 3, counted=counted) for counted in (50, 90, 0)]
    rows.append(read(paced([WORD] * 3), 3, counted=10, prompt_tokens_details={"cached_tokens": 100}))
    assert [row.mismatches for row in rows] == [["cut-prompts"], [], [], []]
    turns = [{"role": "user", "content": "one two"}, {"role": "assistant", "content": "<think>a b c</think> three"}]
    assert count_words({"messages": turns}) == 3


@pytest.mark.parametrize(
    "thought",
    [
        {"reasoning": " word", "reasoning_details": [{"type": "reasoning.text", "text": " word"}]},
        {"content": None, "reasoning_details": [{"type": "reasoning.summary", "summary": " word"}]},
        {"reasoning_details": [{"type": "reasoning.encrypted", "data": "QUJD"}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": " word"}]}]},
        {"content": [{"type": "reasoning", "text": " word"}]},
        {"content": [{"text": " word", "thought": True}]},
        {"thinking_blocks": [{"type": "thinking", "thinking": " word"}]},
        {"reasoning": {"text": " word"}},
        {"thinking": " word"},
    ],
)
def test_every_form_of_reasoning_is_timed(thought):
    row = read(paced([thought] * 5 + [{"content": [{"type": "text", "text": " word"}]}] * 3), 8)
    assert (row.chunk_seconds[0], tpot(row), row.answer_seconds) == pytest.approx((0.3, 0.02, 0.4))


@pytest.mark.parametrize(
    ("pieces", "answer"),
    [
        (["<think>", "so", "</th", "ink>", "\n\n", "Yes"], 5),
        (["so", "then", "</think>", "Yes"], 3),
        (["[THINK]", "so", "[/THINK]Yes", "."], 2),
        (["<think>", "so", "on"], None),
        (["Use", " <think>", "and", "</think>", "."], 0),
    ],
)
def test_reasoning_between_tags_is_no_answer(pieces, answer):
    assert read(paced([{"content": each} for each in pieces], 0, 1), len(pieces)).answer_seconds == answer


@given(st.lists(st.sampled_from([WORD, BLANK, {}]), min_size=3, max_size=30))
def test_tokens_with_no_text_are_timed(deltas):
    row = read([(0.001, {"role": "assistant", "content": ""}), *paced(deltas)], len(deltas))
    assert (row.chunk_seconds, row.first_tokens) == ([time for time, _ in paced(deltas)], 1)


def test_empty_chunks_that_are_no_tokens_hide_neither_a_wait_nor_a_stall():
    words = [(0.3, WORD), (0.32, WORD), (0.9, WORD)]
    beats = [(beat / 10 + 0.001, BLANK) for beat in range(8)]
    assert read(sorted(words + beats, key=lambda pair: pair[0]), 3).chunk_seconds == [0.3, 0.32, 0.9]
    assert read([(0.001, BLANK), *paced([WORD] * 9)], 10).chunk_seconds[0] == 0.3


@pytest.mark.parametrize(
    ("mismatch", "known"),
    [("cut-prompts", []), ("long-outputs", ["gap", "tpot", "ttft"]), ("buffered-stream", ["latency", "tokens"])],
)
def test_a_mismatch_keeps_no_limit_and_leaves_out_what_it_hides(mismatch, known):
    (row := answered(0)).mismatches.append(mismatch)
    (tally := Tally(planned(limits=LIMITS).trials[0].case.config.limits)).add(row)
    stored({"requests": [row] * 3, "config": {"limits": LIMITS}})
    figures = dict(query("results", "select metric, value from summary"))
    assert (tally.misses, figures["good_share"], figures["goodput_per_second"]) == (1, 0, 0)
    endings = ("p50_seconds", "tokens_per_second")
    assert sorted(name.partition("_")[0] for name in figures if name.endswith(endings)) == known


def test_a_few_unknown_delays_take_the_p99_and_leave_the_median():
    rows = [answered(0, ttft=place / 10) for place in range(1, 6)]
    rows[0].mismatches.append("buffered-stream")
    stored({"requests": rows, "config": {"limits": LIMITS}})
    found = query("results", "select ttft_p50_seconds, ttft_p99_seconds, good_share from request_stages")
    assert found == [(pytest.approx(0.4), None, 0.8)]


@pytest.mark.parametrize(
    ("pace", "keys", "flags"),
    [
        ({"context": 990}, {"input_tokens": 1000}, {"cut-prompts"}),
        ({"tokens_per_word": 0.9}, {"input_tokens": 1000}, set()),
        ({"tokens_per_word": 1.5}, {"input_tokens": 1000}, {"inexact-prompts"}),
        # A server that is held up sends its tokens at once. Over four of them would then count as buffered.
        (
            {"ignores": ["max_tokens", "max_completion_tokens"], "default_tokens": 4},
            {"output_tokens": 2},
            {"long-outputs"},
        ),
        ({"ignores": ["max_tokens"], "default_tokens": 4}, {"output_tokens": 2}, set()),
        ({"holds": True, "tpot": 0.18, "trickle": 0.001}, {"output_tokens": 3}, {"buffered-stream"}),
        ({"holds": True, "tpot": 0.0005, "cold": 0.2}, {"output_tokens": 3}, set()),  # A millisecond is no silence.
        ({"ttft": 0.2, "tpot": 0.001}, {"output_tokens": 3}, set()),
        ({"content_type": "text/plain"}, {}, set()),
    ],
)
def test_a_trial_tells_a_sound_server_from_one_that_does_other_work(pace, keys, flags):
    ran = served(pace, **keys)
    assert (ran.error, ran.flags) == (None, flags)
    assert ran.rows("select good_share from request_stages")[0].good_share == (flags <= {"inexact-prompts"})


def test_only_the_rows_that_exceed_the_context_are_cut():
    Path("prompts.txt").write_text("Tell me of the moon.\n" + "word " * 400)
    ran = served({"context": 500, "tokens_per_word": 2}, data="prompts.txt")
    assert sorted((row.input_tokens, row.mismatches) for row in ran.requests) == [(28, []), (500, ["cut-prompts"])]


def test_a_search_finds_no_rate_for_a_server_that_cuts_prompts():
    ran = served({"context": 20}, rate="auto", requests=None)
    assert ran.flags == {"cut-prompts", "limits-never-met"}
    assert (ran.figures.max_rate_per_second, {row.stage for row in ran.requests}) == (0, {1})


def test_tools_reach_a_server_that_cannot_parse_calls():
    tool = {"type": "function", "function": {"name": "f", "parameters": {}}}
    Path("d.jsonl").write_text(json.dumps({"messages": [{"role": "user", "content": "Hi"}], "tools": [tool]}))
    ran = served({"parses_calls": False}, data="d.jsonl")
    assert (ran.error, ran.flags, ran.details["tool_choice"]) == (None, set(), "none")
