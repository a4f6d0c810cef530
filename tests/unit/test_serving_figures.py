"""The figures of `serving`, from streams and rows whose times are spelt out."""

import json
import random
from itertools import pairwise
from statistics import fmean, stdev
from types import SimpleNamespace

import pytest
from commands import query
from hypothesis import given
from hypothesis import strategies as st
from servings import answered, planned, stored

from benchloom._core.rows import Flag, Metric, Request
from benchloom.tasks.kinds.serving.load import Load, arrivals
from benchloom.tasks.kinds.serving.reply import Reply
from benchloom.tasks.kinds.serving.search import CapacitySearch
from benchloom.tasks.kinds.serving.tally import Tally
from benchloom.tasks.processes.program import _without

LIMITS = {"ttft": 0.5, "tpot": 0.03}


def said(**delta):
    return {"choices": [{"delta": delta}]}


def ending(tokens, **usage):
    return {"choices": [{"delta": {}, "finish_reason": "length"}]}, {"usage": {"completion_tokens": tokens, **usage}}


def streamed(*events):
    """From pairs of a time and a chunk."""
    reply = Reply(row := Request(1, None, 0.0))
    for time, chunk in events:
        reply.add("message", json.dumps(chunk), time)
    reply.finish()
    return row


def failed(due, after):
    return Request(1, None, due, ended_seconds=due + after, status="http-error")


def store(requests, metrics=(), **config):
    return stored({"requests": requests, "metrics": metrics, "config": config})


def figures(columns, view="serving_summary"):
    return pytest.approx(query("results", f"select {columns} from {view}")[0])


def test_tokens_are_counted_by_usage_whatever_the_chunks_hold():
    """Each stream makes a token every 10 ms."""
    finish, usage = ending(12)
    bunched = [(0.01, said(role="assistant", content="")), *((t, said(content="abcd")) for t in (0.2, 0.24, 0.28))]
    drafted = [(0.2, said(content="a")), (0.25, said(content="bcdef")), (0.31, said(content="ghijkl"))]
    counted = [(0.2, said(content="a") | {"usage": {"completion_tokens": 7}}), (0.25, said(content="long text"))]
    silent = [(0.2, said(content="a")), *((0.2 + n / 100, said(content="")) for n in range(1, 12))]
    rows = [streamed(*each, (each[-1][0], finish), (9, usage)) for each in (bunched, drafted, counted, silent)]
    thought = ending(102, completion_tokens_details={"reasoning_tokens": 100})
    rows.append(streamed((0.2, said(content="a")), (0.21, said(content="b")), (0.21, thought[0]), (9, thought[1])))
    store(rows)
    assert query("results", "select ttft_seconds, tpot_seconds from requests") == [pytest.approx((0.2, 0.01))] * 5


def test_a_tool_call_is_a_token():
    call = said(tool_calls=[{"function": {"name": "f"}}])
    assert streamed((1, said(role="assistant")), (2, call), *((3, each) for each in ending(1))).chunk_seconds == [2]


@pytest.mark.parametrize(("name", "cached"), [("llama-server-b9222", 24), ("transformers-5.27.1", None)])
def test_streams_of_real_servers_are_read(real_data, name, cached):
    reply = Reply(row := Request(1, None, 0.0))
    for time, event in enumerate((real_data / "serving" / f"sse-{name}.txt").read_text().strip().split("\n\n")):
        reply.add("message", event.removeprefix("data: "), time)
    reply.finish()
    assert (row.chunk_seconds, row.ended_seconds, row.first_tokens) == ([1, 2, 3, 4, 5, 6], 7, 1)
    assert (row.input_tokens, row.output_tokens, row.cached_tokens) == (193, 6, cached)


def test_overlapping_requests_share_their_wall_time_and_warm_up_is_left_out():
    store(
        [answered(0, ttft=5, stage=0), *[answered(10)] * 8, answered(10, ttft=0.9), answered(10, tpot=0.04)],
        limits=LIMITS,
        price_per_hour=36,
    )
    assert figures("requests_per_second, tokens_per_second, goodput_per_second, error_share") == (10, 110, 8, 0)
    assert figures("ttft_p50_seconds, ttft_p99_seconds, tpot_p50_seconds, latency_p50_seconds") == (
        0.1,
        0.828,
        0.01,
        0.2,
    )
    assert figures("gap_p99_seconds, cost_per_million_tokens") == (0.04, 0.01 / 110 * 1e6)


def test_a_failed_request_ranks_as_the_slowest_and_counts_against_goodput():
    store([answered(0), answered(0, ttft=0.4), failed(0, 0.001), failed(0, 0.001), failed(0, 2)], limits=LIMITS)
    assert figures("ttft_p50_seconds, ttft_p99_seconds, latency_p50_seconds") == (0.4, 1.936, 0.5)
    assert figures("goodput_per_second, tokens_per_second, error_share") == (1, 11, 0.6)


def test_verdicts_judge_throughput_and_latency():
    trials = [
        {"params": {"v": name}, "repeat": n, "requests": [answered(0, tpot=tpot + n / 1e5)]}
        for n in range(3)
        for name, tpot in (("a", 0.01), ("b", 0.02))
    ]
    stored(*(trial | {"baseline_case_id": "s{'v': 'a'}"} for trial in trials))
    verdicts = dict(query("results", "select metric, verdict from verdicts where not by_product"))
    assert [verdicts[name] for name in ("tokens_per_second", "tpot_p50_seconds", "ttft_p50_seconds")] == [
        "slower",
        "slower",
        "same",
    ]
    assert "requests_per_second" not in verdicts


@pytest.mark.parametrize(("found", "ttft"), [(3, 0.3), (0, 0.2)])
def test_a_search_has_the_figures_of_the_rate_found_or_else_of_the_lowest(found, ttft):
    stages = [answered(stage, ttft=rate / 10, stage=stage, rate=rate) for stage, rate in enumerate((4, 2, 3), 1)]
    store(stages, metrics=[{"metric": "max_rate_per_second", "value": found, "better": "higher"}], rate="auto")
    assert figures("max_rate_per_second, ttft_p50_seconds") == (found, ttft)


def test_a_trial_that_lost_a_file_of_requests_gives_no_figure():
    next((store([answered(0)]).folder / "requests").iterdir()).write_text("broken")
    assert query("results", "select status from trials") == [("damaged",)]


def search(run, config):
    return CapacitySearch(SimpleNamespace(run=run), SimpleNamespace(turns=1, period=None), config).run()


def searched(service, limits, slots=1, **keys):
    """Search a simulated server, whose `slots` each take `service` seconds for a request."""
    config = planned(rate="auto", limits=limits, **keys).trials[0].case.config

    def run(load):
        tally, free = Tally(config.limits), [0.0] * slots
        for due in arrivals(load.requests, load.rate, f"{load.batch}") if load.rate else [0.0] * load.requests:
            start = max(due, free.pop(free.index(min(free))))
            free.append(start + service)
            tally.add(row := answered(due, start - due + service / 2, service / 20, stage=load.stage, rate=load.rate))
            yield row
        return tally

    return list(search(run, config))


@pytest.mark.parametrize("slots", [1, 16])
def test_the_search_ends_between_a_rate_that_kept_the_limits_and_one_that_did_not(slots):
    rows = searched(0.1, {"ttft": 0.3}, slots, error_rate=0.5)
    [found] = [row.value for row in rows if isinstance(row, Metric)]
    store([row for row in rows if isinstance(row, Request)], limits={"ttft": 0.3})
    shares = dict(query("results", "select rate, good_share from request_stages"))
    assert shares[found] >= 0.99
    assert min(rate for rate in shares if rate > found) <= 1.05 * found
    assert 0.3 * slots / 0.1 < found < 1.1 * slots / 0.1


def test_a_rate_that_the_server_cannot_sustain_fails_even_within_loose_limits():
    [found] = [row.value for row in searched(0.1, {"tpot": 1}) if isinstance(row, Metric)]
    assert 8 < found < 11


def test_a_server_that_batches_all_it_is_sent_is_not_credited_with_more_than_it_makes():
    """A step of this server takes 10 ms, and 0.5 ms more for each request, so it makes under 2,000 tokens a second."""
    config = planned(rate="auto", limits={"ttft": 0.5}).trials[0].case.config

    def run(load):
        dues = arrivals(load.requests, load.rate, "seed") if load.rate else [0.0] * load.requests
        tally, now, active = Tally(config.limits), 0.0, []
        while dues or active:
            now = now if active else max(now, dues[0])
            while dues and dues[0] <= now:
                active.append(Request(load.stage, load.rate, dues.pop(0), output_tokens=32, first_tokens=1))
            now += 0.01 + 0.0005 * len(active)
            for row in active:
                row.chunk_seconds.append(now)
            while active and len(active[0].chunk_seconds) == 32:
                active[0].ended_seconds = now
                tally.add(active.pop(0))
        yield from ()
        return tally

    [found] = [row.value for row in search(run, config) if isinstance(row, Metric)]
    assert 0.75 < found / (2000 / 32) < 1


def test_each_node_is_priced_by_its_own_gpus():
    priced = {gpus: {"gpus": gpus, "price_per_gpu_hour": 3.6} for gpus in (2, 8)}
    stored(*({"requests": [answered(0)], "placed_node": f"n{n}", "config": config} for n, config in priced.items()))
    costs = "select node, round(cost_per_million_tokens * tokens_per_second) from serving_summary order by node"
    assert query("results", costs) == [("n2", 2000), ("n8", 8000)]


def test_limits_that_no_rate_keeps_give_zero_and_a_flag():
    *_, metric, flag = searched(0.1, {"ttft": 0.01})
    assert (metric.value, flag) == (0, Flag("limits-never-met"))


def test_arrivals_are_seeded_and_poisson():
    times = arrivals(5000, 50, "a")
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert (fmean(gaps), stdev(gaps)) == (pytest.approx(0.02, rel=0.002), pytest.approx(0.02, rel=0.05))
    assert times == arrivals(5000, 50, "a") != arrivals(5000, 50, "b")


@given(st.integers(1, 500), st.integers(1, 40), st.integers(1, 9), st.sampled_from([None, 1.0]))
def test_the_ranks_shares_add_up(requests, users, ranks, rate):
    shares = [Load(1, requests, users, rate).share(rank, ranks) for rank in range(ranks)]
    assert sum(shares) == requests
    assert rate or not any(shares[users:])


@given(st.lists(st.text("abx", max_size=5).map(str.encode)))
def test_a_secret_is_hidden_wherever_the_output_is_split(chunks):
    assert b"".join(_without(b"aab", chunks)) == b"".join(chunks).replace(b"aab", b"[hidden]")


def test_a_rank_and_the_view_agree_on_which_requests_miss_the_limits():
    limits, rng = LIMITS | {"latency": 0.7}, random.Random(0)
    rows = [answered(due, rng.uniform(0.1, 0.6), rng.uniform(0.005, 0.04)) for due in range(200)] + [failed(200, 0.1)]
    tally, missed = Tally(planned(limits=limits).trials[0].case.config.limits), []
    for row in rows:
        before = tally.misses
        tally.add(row)
        missed.append((tally.misses > before,))
    store(rows, limits=limits)
    assert query("results", "select not meets_limits from requests order by due_seconds") == missed
    assert 50 < tally.misses < 150
