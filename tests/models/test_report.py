"""The report, as Chromium shows it."""

import json
import math
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
from fleets import command, store, trial
from report_pages import cells, choose, chromium, opened, traces
from train_cases import case

from benchloom._analysis.report.page import write_report
from benchloom._analysis.verdicts.compare import Comparisons
from benchloom._core.errors import InputError
from benchloom._store.lock import writing

HOSTILE = '</script><img src=x onerror=alert(1)><a href="http://127.0.0.1/">a</a>&lt;%{y}$x$'


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def timed(*seconds, warmup=0, name="a", baseline="a", step="mine", series="", loss=None, **row):
    """A trial of a user's own benchmark, with an iteration of 100 tokens for each of `seconds`."""
    row = {"attempt": 0, "placed_node": None, "baseline_case_id": step + json.dumps({"name": baseline})} | row
    made = trial("host", None, 1, kind="python", step=step, series=series, params={"name": name}, **row)
    work = {"series": series, "rank": 0, "tokens": 100, "loss": loss}
    made["iterations"] = [
        work | {"iteration": index, "warmup": index < warmup, "seconds": each} for index, each in enumerate(seconds)
    ]
    return made


def repeats(seconds, noise=(0.999, 1, 1.001), **options):
    return [timed(*[seconds * factor] * 2, repeat=index, **options) for index, factor in enumerate(noise)]


def figures(series="", **values):
    return [{"series": series, "metric": name, "value": value} for name, value in values.items()]


def test_a_figure_has_its_interval_and_no_warm_up_even_without_scripts(browser):
    run = store(*(timed(9, each, each, warmup=1, repeat=index) for index, each in enumerate((0.01, 0.02, 0.03))))
    with opened(browser, write_report(run.folder), java_script_enabled=False) as page:
        # 20 ± 4.303 * 10 / sqrt(3)
        assert ["Median iteration time ↓ median_seconds", "name=a", "20 ms", "0 to 44.8 ms", "3"] in cells(
            page, "#results"
        )
        assert "3 of 3" in page.inner_text("header")


def test_the_page_leads_with_the_answers_and_has_the_verdicts_and_failures(browser):
    halved = repeats(0.01, noise=(1.001, 1, 0.999), name="b")
    cases = [*repeats(0.02), *halved, *repeats(0.02, name="c"), timed(0.04, name="d")]
    run = store(*cases, timed(name="e", step="other", status="failed", error="Boom\nline two"), status="failed")
    with opened(browser, write_report(run.folder)) as page:
        assert page.locator("h2").all_inner_texts()[:4] == ["Answers", "Results", "Verdicts", "Failures"]
        assert "10 of 11" in page.inner_text("header")
        faster, lone, same = cells(page, "#verdicts")
        assert faster[:5] == ["mine", "name=b vs name=a", "tokens_per_second", "5,000 tokens/s", "10,000 tokens/s"]
        # The three paired ratios are 0.2% apart, and 4.303 * 0.2% / sqrt(3) is 0.5%.
        assert faster[5:8] == ["2.000", "1.990 to 2.010", "faster"]
        assert (lone[5:], same[7]) == (["0.500", "", "no verdict", "", "one repeat"], "same")
        assert page.locator("#failures pre").text_content() == "Boom\nline two"


def test_a_run_is_compared_with_the_one_that_it_was_made_against(browser):
    before, run = store(*repeats(0.01), *repeats(0.01, step="gone")), store(*repeats(0.0125))
    (run.folder / "summary").mkdir()
    (run.folder / "summary" / "compared_to.txt").write_text(f"{before.id}\n")
    with opened(browser, write_report(run.folder)) as page:
        assert before.id in page.inner_text("header .headline")
        lost, slower, *_ = cells(page, "#verdicts")
        assert (lost[:2], slower[5], slower[7], slower[-1]) == (["gone", "name=a"], "0.800", "slower", "regression")
        lines = [(line["name"], round(max(line["y"]), 4)) for line in traces(page, "#iterations")]
        assert lines == [("name=a · this run", 0.0125)] * 3 + [("name=a · baseline", 0.01)] * 3
    shutil.rmtree(before.folder)
    assert f"run {before.id}, which can no longer be read" in write_report(run.folder).read_text()


def test_a_retried_attempt_is_shown_as_such_and_links_its_log(browser):
    lost = timed(status="failed", error="The node went away", log="logs/first #1.log")
    run = store(lost, timed(1, attempt=1), timed(name="b", status="failed", log="../../../secret"))
    (run.folder / "logs").mkdir()
    (run.folder / "logs" / "first #1.log").write_text("The log")
    Path("secret").touch()
    with opened(browser, write_report(run.folder, output=Path("elsewhere/page.html"))) as page:
        assert "1 of 2" in page.inner_text("header")
        assert [row[0] for row in cells(page, "#failures")] == [
            "failed 1 trial",
            "failed 1 attempt · tried again, and passed",
        ]
        assert (
            page.locator("#failures a").evaluate("a => a.href")
            == (run.folder / "logs/first #1.log").absolute().as_uri()
        )


def test_warm_up_is_marked_and_loss_has_its_own_view(browser):
    with opened(browser, write_report(store(timed(5, 4, 1, 2, warmup=2, loss=0.5)).folder)) as page:
        _, warmup, measured = traces(page, "#iterations")
        assert (warmup["y"], measured["y"]) == ([5, 4, None, None], [None, None, 1, 2])
        assert "warm-up" in page.inner_text("#iterations .plot")
        choose(page, "#iterations", "Loss")
        assert traces(page, "#iterations")[-1]["y"] == [None, None, 0.5, 0.5]


def test_thinning_keeps_every_spike_and_says_so(browser):
    seconds = [1 + index % 7 / 100 for index in range(20_000)]
    seconds[12_345], seconds[777] = 9, 0.5
    with opened(browser, write_report(store(timed(*seconds)).folder)) as page:
        [line] = traces(page, "#iterations")
        points = dict(zip(line["x"], line["y"], strict=True))
        assert (len(points), points[12_345], points[777]) == (1000, 9, 0.5)
        assert points == pytest.approx({index: seconds[index] for index in points})
        assert "Thinned from up to 20,000 iterations" in page.inner_text("#iterations")


def test_a_fleet_shows_its_worst_first_and_says_what_it_leaves_out(browser):
    def node(number):
        seconds = {17: 1.25, 30: 0.95}.get(number, 1)
        made = trial(f"node{number}", 0, seconds)
        made["iterations"].append(made["iterations"][0] | {"iteration": 1})
        return made

    other_hardware = [trial(f"old{number}", 0, 3, model="A100") for number in range(3)]
    with opened(browser, write_report(store(*map(node, range(40)), *other_hardware).folder)) as page:
        heat = cells(page, "#heat-map")
        assert heat[:2] == [["node17 cuda:0", "-20.0% 800 GFLOP/s"], ["node0 cuda:0", "+0.0% 1 TFLOP/s"]]
        assert (len(heat), heat[-1]) == (43, ["node30 cuda:0", "+5.3% 1.05 TFLOP/s"])
        [finding] = cells(page, "#node-findings")
        assert (*finding[:2], *finding[4:6]) == ("defective", "node17", "800 GFLOP/s", "1 TFLOP/s")
        assert ["node30 · cuda:0 best of 43", "1.05 TFLOP/s"] in [row[2:4] for row in cells(page, "#results")]
        assert page.inner_text("#answers code") == "benchloom diagnose"
        assert page.inner_text("h1 .pill.plain") == "ok"
        assert {1.25, 0.95} <= {line["y"][0] for line in traces(page, "#iterations")}
        assert "Shows 10 of 40 trials" in page.inner_text("#iterations")


def test_a_step_that_fails_on_whichever_node_blames_none(browser):
    fleet = [trial(f"n{index}", 0, 1) for index in range(3)]
    run = store(*fleet, trial("n3", 0, 1, status="failed", error="Wrong"), timed(status="failed", error="A typo"))
    with opened(browser, write_report(run.folder)) as page:
        assert [row[1] for row in cells(page, "#node-findings") if row[0] == "defective"] == ["n3"]


def test_a_longer_time_is_worse_in_the_heat_map(browser):
    run = store(*(trial(f"n{index}", None, each, work={}) for index, each in enumerate((1, 1.5, 1))))
    with opened(browser, write_report(run.folder)) as page:
        assert cells(page, "#heat-map") == [["n1", "-50.0% 1.5 s"], ["n0", "+0.0% 1 s"], ["n2", "+0.0% 1 s"]]


def test_bandwidth_is_drawn_against_size(browser):
    rates = {"all-reduce/65536": 2e9, "all-reduce/4096": 1e8, "broadcast/4096": 3e8}
    metrics = [row for series, rate in rates.items() for row in figures(series=series, bus_bytes_per_second=rate)]
    copies = [
        trial(
            "a", None, 1, kind="memory-bandwidth", series="copy", work={"bytes": size}, config=size_of, params=size_of
        )
        for size in (64, 1024)
        for size_of in [{"size_bytes": size}]
    ]
    run = store(trial("a", None, 1, kind="collective", metrics=metrics), *copies)
    with opened(browser, write_report(run.folder)) as page:
        lines = [line for index in (1, 2) for line in traces(page, f"#bandwidth figure:nth-of-type({index})")]
        assert [(line["name"], line["x"], line["y"]) for line in lines] == [
            ("all-reduce", [4096, 65536], [1e8, 2e9]),
            ("broadcast", [4096], [3e8]),
            ("copy", [64, 1024], [64, 1024]),
        ]


def test_packing_stands_beside_its_alternatives(browser):
    counts = figures(samples_in=102, samples_packed=100, samples_dropped=2, packs=25, greedy_packs=30, lower_bound=24)
    run = store(trial("a", None, 1, kind="pack", metrics=[*counts, *figures(fill=0.96, tokens=2400)]))
    with opened(browser, write_report(run.folder)) as page:
        assert [row[1] for row in cells(page, "#packing")] == ["100 rows", "30 rows", "25 rows", "24 rows"]
        assert "96% full" in page.inner_text("#packing")


def test_history_follows_the_campaign_and_marks_where_it_stepped(browser):
    runs = [store(*repeats(seconds)) for seconds in [0.01] * 6 + [0.02] * 3]
    with opened(browser, write_report(runs[-1].folder)) as page:
        [line] = traces(page, "#history")
        assert line["y"] == pytest.approx([10_000] * 6 + [5000] * 3, rel=1e-5)
        assert line["marker"]["symbol"] == ["circle"] * 6 + ["diamond"] + ["circle"] * 2
        day = f"{runs[6].row['started_at']:%Y-%m-%d}"
        assert day in "".join(page.locator("#history .xtick").all_text_contents())
        assert [(row[0][:10], row[0].split()[-1], row[-1]) for row in cells(page, "#history")] == [
            (day, runs[6].id, "0.500"),
            (day, runs[6].id, "2.000"),
        ]


def test_a_long_history_is_cut_to_the_nearest_runs_and_says_so(browser):
    runs = [store(timed(1 + index)) for index in range(53)]
    with opened(browser, write_report(runs[-1].folder)) as page:
        assert traces(page, "#history")[0]["y"] == pytest.approx([100 / seconds for seconds in range(4, 54)])
        assert "the 50 nearest in time of 53 runs" in page.inner_text("#history")


def test_a_large_matrix_says_how_many_rows_it_leaves_out():
    metrics = figures(**{f"score{index}": 1.0 for index in range(100)})
    text = write_report(store(*(timed(name=str(index), metrics=metrics) for index in range(51))).folder).read_text()
    assert "Shows the first 5,000 of 5,100 rows" in text
    assert text.partition("Every figure")[2].count("<td>name=") == 5000


def test_a_neighbour_of_a_newer_format_costs_only_the_history():
    other, run = store(*repeats(0.01)), store(*repeats(0.01))
    other.write("runs", "run", [other.row | {"status": "ok", "format_version": 99}])
    text = write_report(run.folder).read_text()
    assert "other runs could not be read" in text
    assert "10,000 tokens/s" in text


def test_a_trial_with_a_damaged_file_is_among_the_failures():
    run = store(timed(1))
    (run.folder / "iterations" / "part.parquet").write_text("Not Parquet")
    assert '<span class="pill bad">damaged</span>' in write_report(run.folder).read_text()


def test_nodes_that_differ_are_named(browser):
    run = store(timed(1))
    infos = [{"accelerators": {"driver": "550" if index == 2 else "570"}} for index in range(3)]
    run.write("nodes", "part", [{"node": f"n{index}", "info": json.dumps(info)} for index, info in enumerate(infos)])
    with opened(browser, write_report(run.folder)) as page:
        assert cells(page, "#environment") == [["GPU driver", "570 n0, n1"], ["GPU driver", "550 n2"]]


def test_what_is_not_finite_is_flagged_and_spoils_no_figure(browser):
    scores = [figures(score=value) for value in (1.0, math.nan, 3.0, math.inf)]
    run = store(*(timed(1, 1, repeat=index, metrics=each, loss=math.nan) for index, each in enumerate(scores)))
    with opened(browser, write_report(run.folder)) as page:
        assert [row[1:] for row in cells(page, "#not-finite")] == [["Loss", "NaN", "8"], ["score", "∞ NaN", "2"]]
        assert [(row[2], row[-1]) for row in cells(page, "#results") if row[0] == "score"] == [("2", "2")]


@pytest.mark.parametrize("bypass_csp", [False, True], ids=["as-written", "without-its-policy"])
def test_names_from_users_stay_text(browser, bypass_csp):
    metric = {"metric": HOSTILE, "unit": HOSTILE, "better": "higher", "value": 1.0}
    sized = [row for size in (1, 2) for row in figures(series=f"{HOSTILE}/{size}", bus_bytes_per_second=1.0)]
    named = {"step": HOSTILE, "series": HOSTILE, "flags": [HOSTILE], "config": {"model": HOSTILE}}
    trials = [
        *(timed(1, 2, name=name, metrics=[metric, *sized], **named) for name in ("a", "<b>&lt;%{y}</b>", HOSTILE)),
        timed(step=HOSTILE, name=HOSTILE, repeat=1, status="failed", error=f"{HOSTILE}\n{HOSTILE}", log=HOSTILE),
        *(trial(f"{index}{HOSTILE}", 0, 1 + index, model=HOSTILE, series=HOSTILE) for index in range(2)),
    ]
    before, run = store(*trials), store(*trials)
    for each in (before, run):
        facts = {"campaign": HOSTILE, "git_commit": HOSTILE, "tags": json.dumps({HOSTILE: HOSTILE})}
        each.write("runs", "run", [each.row | facts | {"status": "failed"}])
    run.write("nodes", "part", [{"node": HOSTILE, "info": json.dumps({"packages": {HOSTILE: HOSTILE}})}])
    report = write_report(run.folder, comparisons=Comparisons(run.folder, before.folder))
    with opened(browser, report, bypass_csp=bypass_csp) as page:
        kinds = set(page.locator("figure").evaluate_all("all => all.map(each => each.dataset.kind)"))
        assert kinds == {"iterations", "bandwidth", "history"}
        assert page.inner_text("h1").startswith(HOSTILE)
        assert "name=<b>&lt;%{y}</b> · baseline" in page.locator("#iterations .legendtext").all_text_contents()
        page.locator("#iterations .plot").evaluate("plot => Plotly.Fx.hover(plot, [{curveNumber: 0, pointNumber: 0}])")
        assert HOSTILE in page.locator("#iterations .hovertext").text_content()
        assert page.locator("img, svg a, a[href^=http]").count() == 0


@pytest.mark.parametrize(
    ("status", "trials", "said"),
    [
        ("ok", [], "This run has no trials."),
        ("failed", [timed(status="timeout")], "0 of 1 trials passed"),
        ("crashed", [timed(1, 1)], "ended as crashed, so only its finished trials count"),
        ("cancelled", [timed(1, 1), timed(name="b", status="cancelled")], "ended as cancelled"),
        ("running", [timed(1, 1), timed(1, 1) | {"trials": []}], "leaves out 1 trial that had begun"),
    ],
)
def test_a_run_that_did_not_end_well_says_so(browser, status, trials, said):
    with opened(browser, write_report(store(*trials, status=status).folder)) as page:
        assert said in page.inner_text("header")


def test_a_run_whose_writer_is_gone_has_crashed():
    run = store(timed(1), status="running")
    with writing(run.folder):
        assert "is still running" in write_report(run.folder).read_text()
    assert "ended as crashed" in write_report(run.folder).read_text()


@pytest.mark.parametrize(
    ("file", "section", "text"),
    [
        ("torchbench/metrics-20250326163144.json", "#results", "19.3 ms"),
        ("superbench/test_results.jsonl", "#bandwidth", "Bus bandwidth"),
        ("superbench/test_results.jsonl", "#heat-map", "sb-validation-01"),
    ],
)
def test_an_imported_run_has_a_report(browser, real_data, file, section, text):
    command("import", real_data / file)
    command("report", "-o", "page.html")
    with opened(browser, Path("page.html").absolute()) as page:
        assert text in page.inner_text(section)


def test_the_command_needs_nothing_heavy_and_leaves_one_file():
    before, run = store(*repeats(0.01)), store(*repeats(0.01))
    code = "import sys; sys.modules.update(torch=None, ray=None, prefect=None); import benchloom.__main__"
    done = subprocess.run(
        [sys.executable, "-c", code, "report", "--compare-to", "previous"], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    [page] = (path for path in run.folder.iterdir() if path.is_file())
    assert str(page.absolute()) in done.stderr
    assert f"Against run {before.id}" in page.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nonesuch"], "There is no run 'nonesuch'"),
        (["--compare-to", "latest"], "Name another"),
        (["-o", "results"], "is a folder"),
        (["-o", "file/page.html"], "Cannot write the report"),
    ],
)
def test_bad_input_is_named(arguments, message):
    store(timed(1))
    Path("file").touch()
    with pytest.raises(InputError, match=message):
        command("report", *arguments)


def is_in_sight(page, text):
    box, screen = page.get_by_text(text).first.bounding_box(), page.viewport_size
    return box["y"] + box["height"] <= screen["height"] and box["x"] + box["width"] <= screen["width"]


@pytest.mark.parametrize(
    ("must_fit", "said"),
    [(True, "measured best, at 400 tokens/s. It is faster than"), (False, "It is 2.000 times as fast as")],
)
def test_the_winner_of_a_matrix_and_its_lead_are_on_the_first_screen(browser, must_fit, said):
    trials = case("a", kind="pack", step="chats", metrics={"fill": 0.99}, flags=["cut-samples", "dropped-samples"])
    for number, (batching, size) in enumerate(product(("padded", "packed"), (1, 2, 4))):
        seconds = [(1, 0.9, 0.8, 0.7, 0.5, 0.25)[number] * noise for noise in (0.999, 1, 1.001)]
        params, work = json.dumps({"batching": batching, "batch_size": size}), {"epoch_flops": 1e15}
        trials += case(number, seconds, against="0", params=params, config={"must_fit": must_fit}, metrics=work)
    with opened(browser, write_report(store(*trials).folder), viewport={"width": 1280, "height": 800}) as page:
        page.evaluate("scrollTo(0, 0)")
        assert "batching=packed, batch_size=4" in page.get_by_text(said).inner_text().partition(said)[0]
        assert is_in_sight(page, said)


def test_a_heat_map_can_be_read_on_a_phone(browser):
    names = [f"a-long-operation-{index}/1073741824" for index in range(12)]
    trials = [
        trial(f"n{n}", 0, 1 + ((n, name) == (1, names[7])), series=name, step=name[:19])
        for n in range(3)
        for name in names
    ]
    with opened(browser, write_report(store(*trials).folder), viewport={"width": 390, "height": 800}) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        heading = page.locator("#heat-map th").nth(1)
        assert heading.inner_text().endswith(f"{names[7]} · Arithmetic rate")
        assert heading.evaluate("th => th.scrollWidth <= th.clientWidth && th.getBoundingClientRect().right <= 390")
