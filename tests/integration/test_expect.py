"""`expect`, and what `diagnose` says where it has nothing to judge by."""

from pathlib import Path

import pytest
from commands import query, write_campaign
from fleets import command, diagnosed, store, trial

from benchloom._analysis import expectations
from benchloom._analysis.summary import summarise
from benchloom._campaign.plan import load_plan
from benchloom._core.errors import InputError


def bounded(node, seconds, metric="flops_per_second", row=None, **bound):
    return trial(node, None, seconds, config={"expect": {metric: [bound]}}, **row or {})


@pytest.mark.parametrize(
    ("expect", "cause"),
    [
        ({"tokens_per_second": {"min": 1}}, "expect.tokens_per_second: .* Choose from: flops_per_second, iteration_s"),
        ({"mfu": {"minimum": 1}}, "a bound has min, max and series"),
        ({"mfu": 0.4}, "a bound has min, max and series"),
        ({"mfu": {"series": 8}}, "Give min or max"),
        ({"mfu": {"min": 2, "max": 1}}, "Swap"),
    ],
)
def test_a_bound_that_cannot_be_judged_is_refused(tmp_path, expect, cause):
    with pytest.raises(InputError, match=cause):
        load_plan(str(write_campaign(tmp_path, {"g": {"kind": "gemm", "expect": expect}})))


def test_a_miss_names_the_node_the_figure_and_the_bound_everywhere():
    run = store(bounded("a", 1, min=1e12), bounded("<b>", 1.00001, min=1e12))
    detail = "it is 999.99 GFLOP/s, and at least 1 TFLOP/s is expected"
    assert summarise(run.folder).tables[-1].rows[0] == ("missed", "gemm", "<b>", "8192: flops_per_second", detail)
    code, [row] = diagnosed(run.id)
    assert (code, row["node"], row["check"], row["detail"]) == (1, "<b>", "gemm 8192 flops_per_second", detail)
    command("report", run.id)
    section = (run.folder / "report.html").read_text().partition('id="expectations"')[2].partition("</section>")[0]
    assert detail in section
    assert "&lt;b&gt;" in section


def test_each_outcome():
    run = store(
        bounded("met", 2, "median_seconds", max=2),
        bounded("above", 3, "median_seconds", min=1, max=2),
        bounded("other-series", 1, min=1, series="64"),
        bounded("unsupported", 1, min=1, row={"status": "unsupported"}),
        bounded("nan", 1, "loss", max=3, row={"flags": ["non-finite"]}),
    )
    assert dict(query("results", "select node, outcome from expectations")) == {
        "met": "met",
        "above": "missed",
        "other-series": "not judged",
        "unsupported": "not judged",
        "nan": "missed",
    }
    found = expectations.of_run(run.folder)
    assert len(expectations.faults(found, strict=False)) == 1
    assert "Its series are: 8192" in expectations.faults(found, strict=True)[1]


def test_one_node_is_not_judged_unless_it_has_a_bound():
    alone = command("diagnose", store(trial("a", None, 1)).id)
    assert (alone.exit_code, alone.stderr.partition(":")[0]) == (0, "Not judged")
    assert command("diagnose", store(bounded("a", 1, min=1)).id).stderr == "No defect was found.\n"


RESULTS = '{"node": "a", "x/bw:0": 1, "x/bw:1": 2}\n{"node": "b", "x/bw:0": 6}\n'


def test_a_rule_that_matches_nothing_is_named():
    Path("r.jsonl").write_text(RESULTS)
    rule = "{function: value, criteria: 'lambda x: x < 0', categories: C, metrics: [x/bandwidth]}"
    Path("rules.yaml").write_text(f"superbench: {{rules: {{typo: {rule}}}}}")
    result = command("diagnose", "r.jsonl", "--rules", "rules.yaml")
    assert result.exit_code == 1
    assert "Rule typo may be at fault: x/bandwidth matches no key of any node" in result.stderr


def test_summary_rules_pool_ranks_and_nodes():
    Path("r.jsonl").write_text(RESULTS)
    rule = "{statistics: [mean, std, count, p75], aggregate: true, categories: C, metrics: [x/bw]}"
    Path("rules.yaml").write_text(f"superbench: {{rules: {{r: {rule}}}}}")
    _, rows = diagnosed("r.jsonl", "--summary-rules", "rules.yaml")
    assert [(row["metric"], row["values"]) for row in rows] == [("x/bw", each) for each in (3, 2.65, 3, 4)]


def test_superbenchs_own_summary_is_reproduced(real_data):
    folder = real_data / "superbench"
    rules = "--summary-rules", folder / "test_summary_rules.yaml"
    result = command("diagnose", folder / "test_results.jsonl", *rules, "--format=markdown")
    assert result.stdout == (folder / "results_summary.md").read_text()
