"""How the summary and the report show a `serving` step."""

from itertools import product

import pytest
from fleets import command
from report_pages import cells, chromium, opened, traces
from servings import answered, stored

from benchloom._analysis.report.page import write_report
from benchloom._analysis.report.serving import serving
from benchloom._core.rows import Request
from benchloom._store.views import open_runs

LIMITS = {"limits": {"ttft": 0.5}, "price_per_hour": 36}


@pytest.fixture
def run():
    sweep = [
        {"step": "users", "params": {"concurrency": users}, "requests": [answered(0, ttft)] * users, "config": LIMITS}
        for users, ttft in ((1, 0.1), (8, 0.4), (32, 0.9))
    ]
    stages = [answered(stage, rate / 10, stage=stage, rate=rate) for stage, rate in enumerate((3, 6, 4), 1)]
    found = {"metric": "max_rate_per_second", "value": 4, "unit": "requests/s", "better": "higher"}
    return stored(
        *sweep, {"step": "capacity", "requests": stages, "metrics": [found], "config": LIMITS | {"rate": "auto"}}
    )


def test_the_summary_has_latency_beside_throughput_and_marks_the_rate(run):
    lines = [" ".join(line.split()) for line in command("show").stdout.splitlines()]
    assert "8 176 tokens/s 400 ms 10 ms 100% 56.82" in lines
    assert "Within the limits, concurrency=8 measured the most: 176 tokens/s." in " ".join(lines)
    assert "The highest rate that kept the limits for 99% of requests is 4 requests/s." in lines
    assert "4 requests/s 22 tokens/s 400 ms 10 ms 100% 454.55" in lines
    assert lines[lines.index("4/s 22 400 ms 10 ms 100% highest rate") + 1] == "6/s 15.7 600 ms 10 ms 0%"


def test_the_summary_says_how_many_requests_failed():
    stored({"requests": [answered(0)] * 3 + [Request(1, None, 0, status="cut")], "config": LIMITS})
    said = " ".join(command("show").stdout.split())
    assert "It did not keep the limits for 99% of its requests. 25% of requests failed." in said


def test_the_report_draws_latency_against_throughput(run):
    with chromium() as browser, opened(browser, write_report(run.folder)) as page:
        [sweep], [search] = (
            traces(page, f"#serving figure:has(h3:text-is('{step}'))") for step in ("users", "capacity")
        )
        assert (sweep["x"], sweep["y"]) == (pytest.approx([55, 176, 352]), pytest.approx([0.1, 0.4, 0.9]))
        assert sweep["marker"]["symbol"] == search["marker"]["symbol"] == ["circle", "star", "circle-open"]
        assert search["text"] == ["", "4 requests/s", ""]
        [trade] = traces(page, "#serving figure:has(h3:has-text('users: throughput'))")
        assert (trade["x"], trade["y"]) == (pytest.approx([100] * 3), pytest.approx([55, 176, 352]))
        assert ["8", "176 tokens/s", "", "400 ms", "10 ms", "100%", "56.82"] in cells(page, "#results")


def test_the_frontier_has_a_line_for_each_set_up_with_intervals_per_gpu():
    trials = [
        {
            "params": {"gpus": gpus, "concurrency": users},
            "repeat": repeat,
            "requests": [answered(0, ttft=0.1, tpot=users / 100 + repeat / 10**4)] * users,
        }
        for gpus, users, repeat in product((1, 2), (1, 4), range(3))
    ]
    with open_runs([stored(*trials).folder]) as connection:
        *_, frontier = serving(connection)
    [view] = frontier.views
    one, two = view["lines"]
    assert (one["x"], one["y"]) == (pytest.approx([99, 25], rel=0.01), pytest.approx([55, 88], rel=0.01))
    assert two["y"] == pytest.approx([value / 2 for value in one["y"]])
    assert min(error for axis in "xy" for side in one[f"{axis}_errors"] for error in side) > 0


def test_the_summary_says_what_the_server_did_when_it_missed_and_how_each_turn_fared():
    requests = [answered(0), answered(1, ttft=0.9)]
    for turn, row in enumerate(requests, 1):
        row.turn, row.concurrency, row.cached_tokens, row.ideal_cached_tokens = turn, 8, 5, 15
    readings = {"waiting": [0, 6], "kv_cache_share": [0.1, 0.98], "preemptions": [4, 7]}
    metrics = [
        {"stage": 1, "seconds": second, "metric": metric, "value": value}
        for metric, values in readings.items()
        for second, value in enumerate(values)
    ]
    stored({"requests": requests, "server_metrics": metrics, "config": LIMITS})
    said = " ".join(command("show").stdout.split())
    assert "cache held 25% of the input tokens, and an unlimited one would hold 75%." in said
    assert "2 1 20 900 ms 900 ms 25% 75%" in said
    assert "8 users 50% 6 98% 3 25%" in said


def test_a_server_that_cut_its_prompts_is_never_the_best():
    (cut := answered(0, ttft=0.01)).mismatches.append("cut-prompts")
    cases = {"sound": {"requests": [answered(0)]}, "cuts": {"requests": [cut], "flags": ["cut-prompts"]}}
    run = stored(*(trial | {"params": {"v": name}, "config": LIMITS} for name, trial in cases.items()))
    said = " ".join(command("show").stdout.split())
    assert "Within the limits, v=sound measured the most: 55 tokens/s." in said
    assert "read only a part of some prompts" in said
    assert "read only a part of some prompts" in write_report(run.folder).read_text()
