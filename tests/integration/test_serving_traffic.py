"""Shared prefixes, conversations, embeddings, and the server's own view."""

import json
import time
from itertools import islice, pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
from commands import query
from paced_server import running
from servings import Served, answered, planned, prompts_for, stored

from benchloom import Trial
from benchloom._analysis.verdicts.settings import changed_settings
from benchloom._core.errors import InputError
from benchloom._core.rows import Request
from benchloom.tasks.hardware import nvml
from benchloom.tasks.kinds.serving import monitor
from benchloom.tasks.kinds.serving.driver import Driver
from benchloom.tasks.kinds.serving.energy import energy_counter
from benchloom.tasks.kinds.serving.load import Load
from benchloom.tasks.kinds.serving.monitor import Counters, parsed
from benchloom.tasks.kinds.serving.run import prompts_of

SYSTEM = {"role": "system", "content": "Be kind. " * 30}
URL = {"url": "http://127.0.0.1:1"}


def chats(count, turns=1):
    def row(name):
        said = (("user", f"q{name}t{turn} " * 20, "assistant", f"recorded{turn}") for turn in range(turns))
        return [SYSTEM, *({"role": each[at], "content": each[at + 1]} for each in said for at in (0, 2))]

    Path("chats.jsonl").write_text("\n".join(json.dumps({"messages": row(name)}) for name in range(count)))
    return "chats.jsonl"


def test_rows_keep_what_they_share_and_gain_nothing_from_a_lap_or_an_earlier_trial():
    with running(cache=True) as url:
        runs = [Served(url=url, data=chats(3), requests=7, warmup=warmup) for warmup in (2, 0)]
    # The template, the trial's salt and the system prompt take 74 of 98 tokens, and a lap's salt 4 more.
    cached = [[each.cached_tokens // 4 * 4 for each in ran.requests] for ran in runs]
    assert (min(cached[0]), max(cached[0]), cached[1][0] < 16) == (72, 76, True)
    assert (runs[0].flags, runs[0].figures.ideal_cached_share) == (set(), pytest.approx(77 / 98, abs=0.02))


def test_runs_that_salted_their_rows_differently_are_not_the_same_work():
    def case(**keys):
        config = planned(**keys).trials[0].case.config
        traits = config.traits() | {"code_keys": []}
        return SimpleNamespace(
            kind="serving", config=config.model_dump(mode="json"), inputs={}, devices=[], hosts=[], **traits
        )

    data = {"data": chats(1)}
    assert changed_settings(case(**data, unique_prompts=True), case(**data), None, None) == [
        "unique_prompts: true → trial"
    ]
    assert changed_settings(case(unique_prompts=True), case(), None, None) == []


@pytest.mark.parametrize("load", [{"concurrency": 2}, {"rate": 200}])
def test_a_turn_follows_its_reply_and_carries_it(load):
    with running(cache=True, journal=str(Path("journal").absolute())) as url:
        ran = Served(url=url, data=chats(4, turns=3), sessions=True, think_time="30ms", requests=12, warmup=0, **load)
    assert (ran.error, ran.flags) == (None, set())
    turns = sorted(ran.requests, key=lambda each: (each.session, each.turn))
    assert [(each.session, each.turn) for each in turns] == [
        (session, turn) for session in range(4) for turn in (1, 2, 3)
    ]
    for last, each in (pair for pair in pairwise(turns) if pair[1].turn > 1):
        assert each.due_seconds >= last.ended_seconds + 0.03
        assert each.cached_tokens == last.input_tokens + 4 == pytest.approx(each.ideal_cached_tokens, abs=1)
    assert "recorded" not in Path("journal").read_text()
    by_turn = ran.rows("from request_turns order by turn")
    assert [(each.requests, each.mean_input_tokens) for each in by_turn] == [(4, 98), (4, 122), (4, 146)]


def test_a_history_may_be_the_recorded_one():
    [first] = islice(prompts_for(data=chats(2, turns=2), sessions=True, history="recorded").asks(Load(1, 1)), 1)
    second = first.following("live")
    assert second.prompt["messages"][:3] == [*first.prompt["messages"], {"role": "assistant", "content": "recorded0"}]
    assert second.following is None
    with pytest.raises(InputError, match="has a second turn"):
        prompts_for(data=chats(2), sessions=True)


def test_a_failed_turn_ends_its_conversation_and_only_turns_past_the_context_are_cut():
    Path("c.jsonl").write_text(Path(chats(1, turns=3)).read_text().replace("Be kind.", "Be kind to every single one."))
    with running(fault="503", faulty=[2, 3], context=250) as url:
        ran = Served(url=url, data="c.jsonl", sessions=True, requests=5, warmup=0)
    assert [(each.turn, each.status, each.mismatches) for each in ran.requests] == [
        *((1, "ok", []), (2, "http-error", [])),
        *((1, "ok", []), (2, "ok", []), (3, "ok", ["cut-prompts"])),
    ]


def test_embeddings_have_a_latency_and_count_their_input():
    keys = {"api": "embeddings", "output_tokens": 128, "input_tokens": 20, "requests": 4, "limits": {"latency": 60}}
    with running() as url, running(fault="short") as faulty:
        ran, short = Served(url=url, batch_size=3, **keys), Served(url=faulty, **keys)
    figures = ran.figures
    assert (ran.flags, figures.good_share, figures.ttft_p50_seconds, figures.tpot_p50_seconds) == (set(), 1, None, None)
    assert figures.tokens_per_second == pytest.approx(90 * figures.requests_per_second)
    assert "sent 0 embeddings for 1 texts" in short.error


def test_each_engines_metrics_get_the_same_names():
    page = """# TYPE vllm:num_preemptions_total counter
vllm:num_preemptions_total{engine="0",model_name="a } b"} 2.0
vllm:num_preemptions_total{engine="1"} 3e0
vllm:num_requests_waiting_by_reason{reason="capacity"} 9
vllm:kv_cache_usage_perc{engine="0"} 0.5
vllm:kv_cache_usage_perc{engine="1"} 0.25
vllm:gpu_cache_usage_perc 0.1
vllm:prompt_tokens_total NaN
vllm:generation_tokens_total {broken
sglang:num_queue_reqs{tp_rank="0"} 7 1700000000000
llamacpp:requests_processing 4\r
"""
    values = {metric: value for metric, _, value in parsed(page, Counters())}
    assert values == {"preemptions": 5, "kv_cache_share": 0.5, "waiting": 7, "running": 4}


def test_the_servers_queue_is_read_on_the_requests_clock(monkeypatch):
    monkeypatch.setattr(monitor, "_INTERVAL_SECONDS", 0.03)  # A lone reading could fall between two requests.
    monkeypatch.setattr(monitor, "_PATIENCE_SECONDS", 120)
    with running(metrics=True, slots=1, ttft=0.1) as url:
        ran = Served(url=url, rate=1000, requests=9, warmup=0)
    [stage] = ran.rows("from server_stages")
    assert (stage.output_tokens, stage.most_running, stage.preemptions) == (36, 1, 0)
    times = [each.seconds for each in ran.rows("from server_metrics")]
    assert min(times) < ran.requests[0].due_seconds < max(each.ended_seconds for each in ran.requests) < max(times)


def test_counters_are_subtracted_even_across_a_restart_and_give_the_energy_of_a_token():
    readings = {"preemptions": [10, 12, 1], "energy_joules": [1000, 1044], "waiting": [0, 6, 1]}
    rows = [
        {"stage": 1, "seconds": second, "metric": metric, "value": value}
        for metric, values in readings.items()
        for second, value in enumerate(values)
    ]
    stored({"requests": [answered(0)] * 2, "server_metrics": rows})
    assert query("results", "select preemptions, most_waiting from server_stages") == [(3, 6)]
    assert query("results", "select joules_per_token from serving_summary") == [(pytest.approx(2),)]


def test_a_counter_that_appears_during_a_load_began_at_zero():
    readings = [(0, "waiting", 0), (1, "waiting", 2), (1, "preemptions", 5), (2, "preemptions", 6)]
    readings += [(0.1, "energy_joules", 1000), (1.9, "energy_joules", 1044)]
    rows = [{"stage": 1, "seconds": second, "metric": metric, "value": value} for second, metric, value in readings]
    stored({"requests": [answered(0)], "server_metrics": rows})
    assert query("results", "select preemptions, energy_joules from server_stages") == [(6, 44)]


@pytest.mark.parametrize(("second", "total"), [("NaN", 1503), (None, 1503), (2, 1505), (504, 1507)])
def test_one_engines_restart_or_silence_does_not_lower_a_counter(second, total):
    def page(*values):
        lines = (f'vllm:num_preemptions_total{{engine="{n}"}} {value}' for n, value in enumerate(values) if value)
        return "\n".join(lines)

    counters = Counters()
    assert [parsed(each, counters)[0][2] for each in (page(1000, 500), page(1003, second))] == [1500, total]


def test_a_stage_of_several_loads_keeps_its_cache_and_repeats_no_row():
    rows = [f"{'ab'[number % 2]} " * 60 + f"question{number} " * 10 for number in range(12)]
    Path("rows.txt").write_text("\n".join(rows))
    with running(cache=True) as url:
        config = planned(url=url, data="rows.txt", output_tokens=2).trials[0].case.config
        trial = Trial("cpu", 0, 1, 0, config, time.perf_counter, Path("output"))
        with Driver(trial, config, url, prompts_of(trial, config)) as driver:
            loads = [Load(1, 8), Load(1, 4, batch=1), Load(2, 1)]
            sent = [row for load in loads for row in driver.run(load) if isinstance(row, Request)]
    assert all(0.7 < row.cached_tokens / row.input_tokens < 0.92 for row in sent[8:12])
    assert sent[12].cached_tokens < 16


@pytest.mark.parametrize(("visible", "joules"), [("GPU-a,GPU-b", 12), ("GPU-a,GPU-old", None), ("GPU-a,MIG-c", None)])
def test_energy_is_that_of_all_the_servers_gpus_or_unknown(monkeypatch, visible, joules):
    readings = {"GPU-a": {"energy_joules": 5}, "GPU-b": {"energy_joules": 7}, "GPU-old": {}}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(nvml, "accelerators", lambda: {"gpus": [{"uuid": uuid} for uuid in readings]})
    monkeypatch.setattr(nvml, "sensors", lambda uuid: lambda: readings.get(uuid, {}))
    assert energy_counter(SimpleNamespace(rank=0), planned(gpus=2).trials[0].case.config)() == joules


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sessions": True}, "Name them as data"),
        ({"think_time": "2s"}, "Add sessions: true"),
        ({"speed": 2}, "Add trace"),
        ({"trace": __file__, "rate": 2}, "trace and rate exclude"),
        ({"trace": __file__, "output_tokens": 2}, "clashes with trace"),
        ({"trace": __file__, "window": [5, 0]}, "a later end"),
        ({"trace": __file__, "speed": "auto"}, "Add limits"),
        ({"concurrency": "auto"}, "Add limits"),
        ({"api": "embeddings"}, "makes no embeddings"),
        ({"api": "embeddings", "limits": {"ttft": 1}, **URL}, "Limit its latency"),
        ({"server_metrics": "http://127.0.0.1/metrics?key=sesame"}, "no password and no query"),
    ],
)
def test_keys_that_do_not_fit_are_refused(keys, message):
    with pytest.raises(InputError, match=message) as raised:
        planned(**keys)
    assert "sesame" not in str(raised.value)
