"""The page of all runs, and the filters that it shares with `benchloom runs`."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from fleets import command, store
from noisy_runs import STEADY, case
from report_pages import cells, choose, chromium, opened, traces

from benchloom._analysis.document import Paragraph, Section
from benchloom._analysis.markdown import markdown, sentences
from benchloom._analysis.report.history import history
from benchloom._analysis.summary import summarise, write_summaries
from benchloom._core.errors import InputError
from benchloom._core.tables import Table
from benchloom._store import run_paths
from benchloom._store.files import write_text

START = datetime(2026, 1, 1, 3, tzinfo=UTC)
HOSTILE = "<img src=x onerror=alert(1)>'\"</script>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def night(day, *cases, results="results", **row):
    row = {"campaign": "nightly", "status": "ok", "git_commit": f"c{day}", "git_branch": "main", "tags": {}} | row
    run = store(*(trial for each in cases for trial in each), results=results)
    run.write("runs", "run", [row | {"started_at": START + timedelta(days=day)}])
    return run


def suite(parse=1, render=1, **row):
    return case("a", STEADY * parse, series="parse", **row) + case("a", STEADY * render / 10, series="render", **row)


def page_of(*options, results="results", output="site/index.html"):
    assert command("report", "--all", "--results", str(results), "-o", str(output), *options).exit_code == 0
    return Path(output).absolute()


def headlines(page):
    return [" ".join(text.split()) for text in page.locator("header .headline").all_inner_texts()]


def dead_links(page):
    return page.locator("a").evaluate_all(
        "links => links.map(link => link.getAttribute('href')).filter(to => !document.getElementById(to.slice(1)))"
    )


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """Its results folder. Parsing is slower from day 5 on, and the run of day 4 failed. The rest must mark nothing."""
    results = tmp_path_factory.mktemp("team")
    for day in (0, 1, 2, 3, 5, 6):
        night(day, suite(1.25 if day >= 5 else 1), results=results)
    night(4, suite(status="failed", error="ValueError: no rows\nIn parse."), status="failed", results=results)
    night(1.5, suite(3), git_branch="slow-idea", results=results)
    night(2.5, suite(3), against="main", results=results)
    night(2.6, suite(9), against="c1", tags={"bisect_probe": "1"}, results=results)
    night(3.5, suite(2, 2, model="A100"), results=results)
    night(-400, suite(4), git_branch=None, tags={"imported_from": "/home/ann/.asv"}, results=results)
    write_summaries(night(7, suite(1.25), tags={"ci": "yes"}, results=results).folder)
    return results


def test_the_page_opens_with_the_step_and_its_commits(browser, team):
    with opened(browser, page_of(results=team)) as page:
        assert headlines(page) == [
            "nightly: s · v=a · parse · Median iteration time got worse (1 s → 1.25 s). Commits: c3..c5. "
            "2026-01-06 03:00 UTC Chart"
        ]
        [(figure, change, commits, _)] = cells(page, "#steps")
        assert figure.startswith("parse")
        assert (change, commits) == ("worse: 1.250\N{MULTIPLICATION SIGN} 1 s → 1.25 s", "c3..c5")
        assert cells(page, "#failed-runs") == [
            ["2026-01-05 03:00 UTC nightly · main · c4", "failed", "0 of 5 trials passed. s: ValueError: no rows"]
        ]
        drawn = {trace.get("name", "steps"): trace["y"] for trace in traces(page, "#figures")}
        assert drawn == {
            "v=a · H100": [1, 1, 1, 1, 1.25, 1.25, 1.25],
            "steps": [1.25],
            "v=a · A100": [2],
            "v=a · imported · H100": [4],
        }


def test_alone_on_a_phone_it_leads_to_each_chart_and_answer(browser, team):
    with opened(browser, page_of(results=team), viewport={"width": 375, "height": 700}) as page:
        assert dead_links(page) == []
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        assert "/home/ann" not in page.content()
        for _ in range(2):
            choose(page, "#figures", "render · Median iteration time")
            page.locator("header a", has_text="Chart").click()
            page.locator('[data-drawn^="◆ parse"]').wait_for()
        point = page.locator("#figures .scatterlayer .trace").last.locator(".point")
        point.hover(force=True)  # plotly.js may put a hover off, and it drops a click that comes before that.
        page.locator("#figures .hovertext", has_text="commit c-400").wait_for()
        point.click(force=True)
        page.locator("#figures .note a").click()
        assert "nightly · c-400 · imported" in page.inner_text("tr:has(:target)")
        runs = cells(page, "#runs")
        assert len(runs) == 13
        assert runs[0][2].startswith("It measured from 100 ms an iteration (v=a at render) to 1.25 s")
        *_, tags, commands = page.locator("#runs pre").first.text_content().split("\n\n")
    assert tags == "Tags: ci=yes"
    assert "1.25 s" in command(*commands.splitlines()[0].split()[1:], "--results", str(team)).stdout


def test_filters_choose_what_is_shown_and_change_no_mark(browser, team):
    with opened(browser, page_of("--since", "2026-01-06", "--until", "2026-01-07", results=team)) as page:
        assert [row[2] for row in cells(page, "#steps")] == ["c3..c5"]
        assert len(cells(page, "#runs")) == 2
        assert traces(page, "#figures")[0]["y"] == [1.25, 1.25]
        assert page.locator("#figures .ytick").all_text_contents() == ["1.15 s", "1.2 s", "1.25 s", "1.3 s", "1.35 s"]
        assert dead_links(page) == []


def test_only_a_report_below_the_page_gets_a_link():
    pulled, own = night(0, suite()), night(1, suite())
    write_text(own.folder / run_paths.REPORT, "A report")
    assert command("report", "--all").exit_code == 0
    beside, apart = Path("results/report.html").read_text(), page_of().read_text()
    assert f'href="runs/{own.id}/report.html"' in beside
    assert f"{pulled.id}/report.html" not in beside
    assert "/report.html" not in apart


OPENINGS = {
    "steady": ([1, 1, 1], 1, "latest run passed, and no step for the worse remains"),
    "one run": ([1], 1, "Could not tell yet whether 1 figure of nightly stepped"),
    "last night": ([1, 1, 2], 1, "got worse (1 s → 2 s, seen in 1 run so far). Commits: c1..c2."),
    "undone": ([1, 1, 2, 2, 2, 1, 1], 1, "no step for the worse remains.</p>"),
    "one good night since": ([1, 1, 1.03, 1.03, 1.03, 1.012], 1, "got worse (1 s → 1.03 s)"),
    "long ago": ([1, 1, 2, 2, 2], 20, "Earlier, or on other branches, 1 step for the worse lasted."),
}


@pytest.mark.parametrize(("levels", "days", "expected"), OPENINGS.values(), ids=OPENINGS)
def test_only_a_recent_step_that_holds_needs_attention(levels, days, expected):
    for number, level in enumerate(levels):
        night(number * days, case("a", STEADY * level))
    assert expected in page_of().read_text()


def of_suite(trials, *benchmarks):
    return [trial | {"benchmarks": list(benchmarks)} for trial in trials]


def test_an_edit_of_a_benchmark_starts_a_line_and_marks_no_step(browser):
    for day, (level, version) in enumerate([(1, "old"), (1, "old"), (1, "old"), (2, "new"), (2, "new"), (3, "new")]):
        code = {"series": "parse", "status": "ok", "version": version}
        run = night(day, of_suite(case("a", STEADY * level, series="parse"), code))
        if day == 3:
            write_summaries(run.folder)
    names = ["v=a · benchmark version old", "v=a · benchmark version new"]
    with opened(browser, page_of()) as page:
        assert [row[2] for row in cells(page, "#steps")] == ["c4..c5"]
        drawn = {trace.get("name"): trace["y"] for trace in traces(page, "#figures")}
        assert [drawn[name] for name in names] == [[1, 1, 1], [2, 2, 3]]
    *_, chart = history(run.folder, summarise(run.folder).run)
    assert {line["name"] for line in chart.views[0]["lines"]} == set(names)


def test_a_failed_benchmark_is_its_runs_cause_unless_only_the_old_revision_had_it():
    failure = {"series": "load", "status": "failed", "error": "KeyError: x\nIn load."}
    night(0, of_suite(case("old", against="old"), failure), case("new", against="old"), against="main")
    assert "KeyError" not in page_of().read_text()
    night(1, of_suite(case("a"), failure), status="failed")
    assert "is “failed”. 1 benchmark failed. load: KeyError: x" in page_of().read_text()


def test_a_campaign_that_no_longer_runs_needs_no_attention():
    night(0, case("a", status="failed"), campaign="given-up", status="failed")
    night(29, case("a"))
    assert "given-up: the status of its latest run" in page_of().read_text()
    night(31, case("a"))
    assert "given-up: the status" not in page_of().read_text()


def test_a_branch_needs_attention_only_where_the_campaign_has_no_main_one():
    for day, level in enumerate([1, 1, 2]):
        night(day, case("a", STEADY))
        night(day + 0.5, case("a", STEADY * level), git_branch="develop")
    assert "got worse" not in page_of().read_text()
    assert "nightly · branch develop: s · v=a" in page_of("--branch", "develop").read_text()


def test_a_run_whose_trials_passed_may_not_have(browser):
    for day, headline in enumerate(["Slower: a.", "Could not tell: a.", "No change beyond the margin of 2%."]):
        run = night(day, case("a"), against="main")
        write_text(run.folder / run_paths.VERDICTS_TEXT, markdown([Paragraph(headline, "headline")]))
    write_text(night(3, case("a")).folder / run_paths.FAULTS, "There is no run yet.")
    night(4, case("a", config={"expect": {"median_seconds": [{"max": 0.5}]}}))
    with opened(browser, page_of(), java_script_enabled=False) as page:
        assert [row[1:] for row in cells(page, "#runs")] == [
            ["did not pass", "It missed 1 expectation."],
            ["did not pass", "It did not pass --strict. There is no run yet."],
            ["ok", "No change beyond the margin of 2%."],
            ["undecided", "Could not tell: a."],
            ["did not pass", "Slower: a."],
        ]
        assert headlines(page)[0].startswith("nightly: the status of its latest run is “did not pass”. It missed")


def test_damaged_runs_are_named_and_the_others_are_shown(browser, tmp_path):
    _, no_row, bad_row, bad_trial = (night(day, case("a")) for day in range(4))
    (no_row.folder / run_paths.ROW).unlink()
    (bad_row.folder / run_paths.ROW).write_text("Not Parquet")
    (bad_trial.folder / "iterations/part.parquet").write_text("Not Parquet")
    with opened(browser, page_of(), java_script_enabled=False) as page:
        named = sorted(text.partition("/")[0] for (text,) in cells(page, "#damage"))
        assert named == sorted([no_row.id, bad_row.id, bad_trial.id])
        assert [row[1] for row in cells(page, "#runs")] == ["damaged", "ok"]
        assert "damaged" in headlines(page)[-1]
        assert str(tmp_path) not in page.content()


def test_users_text_stays_text(browser):
    row = dict.fromkeys(["campaign", "git_branch", "git_commit"], HOSTILE) | {"tags": {HOSTILE: HOSTILE}}
    named = dict.fromkeys(["series", "step", "model"], HOSTILE)
    for day, level in enumerate([1, 1, 2]):
        run = night(day, case(HOSTILE, STEADY * level, **named), **row)
    shutil.move(run.folder, run.folder.with_name("a; rm b"))
    night(3, case("a", status="failed", error=HOSTILE), status="failed", **row)
    with opened(browser, page_of("--campaign", HOSTILE, "--branch", HOSTILE)) as page:
        assert page.locator("img").count() == 0
        assert all(HOSTILE in page.inner_text(part) for part in ("header", "#steps", "#figures", "#failed-runs"))
        assert "benchloom show 'a; rm b'" in page.text_content("#runs")


@pytest.mark.parametrize("text", ["a_b *c* **d** \\", "| a | <br> [b](c)", "two\nlines", "<details>"])
def test_a_short_answer_has_the_words_of_the_summary(text):
    said = [Table(["a"], [[text]]), Paragraph(text), Paragraph(text, "caveat"), Paragraph(text, "note")]
    assert sentences(markdown([Section("one", said)])) == [text, f"Caveat: {text}"]
    assert sentences(markdown([Section(text, said[:2]), Section("b", said[:2])])) == [f"{text}: {text}", f"b: {text}"]


@pytest.mark.parametrize(
    ("options", "commits"),
    [
        ("--branch slow-idea", "c1.5"),
        ("--campaign other --campaign nightly --tag ci=yes", "c7"),
        ("--tag ci=yes --tag bisect_probe=1", ""),
        ("--campaign night", ""),
        ("--since 2026-01-05 --until 2026-01-06", "c5 c4"),
        ("--since 2026-01-03T15:00 --until 2026-01-03T17:24", "c2.6 c2.5"),
        ("--since 2026-01-03T15:00:01 --until 2026-01-03T18:24+01:00", "c2.6"),
        ("--until 2025-12-31", "c-400"),
        ("--since 99999d --branch slow-idea", "c1.5"),
    ],
)
def test_runs_are_filtered(team, options, commits):
    listed = json.loads(command("runs", "--results", str(team), "--format", "json", *options.split()).stdout)
    assert [run["git_commit"] for run in listed] == commits.split()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("runs --since yesterday", "--since 'yesterday' is not a date. Write it like 2026-03-01"),
        ("runs --until 2026-02-30", "--until '2026-02-30' is not a date"),
        ("runs --since 99999999999d", "is not a date"),
        ("runs --since 2026-02-02 --until 2026-02-01", "is later than --until"),
        ("runs --tag ci", "write it as --tag key=value"),
        ("runs --tag a=1 --tag a=2", "gives a two values"),
        ("report --all latest", "takes neither a run"),
        ("report --branch main", "Add --all"),
        ("report --all --branch none", "has branch none"),
        ("report --all -o .", "is a folder"),
    ],
)
def test_bad_options_are_named(team, arguments, message):
    with pytest.raises(InputError, match=message):
        command(*arguments.split(), "--results", str(team))


def test_an_empty_folder_gets_no_page():
    with pytest.raises(InputError, match="There is no run to read"):
        command("report", "--all")
    assert not Path("results").exists()


@pytest.mark.slow
def test_imported_results_step_at_their_own_date_and_commit():
    folder = Path("asv/results/laptop")
    for day, seconds in enumerate([1, 1.001, 0.999, 1, 1.001, 2]):
        file = {"version": 2, "commit_hash": f"{day}" * 40, "env_name": "py", "params": {"machine": "laptop"}}
        file |= {"date": 1000 * (1_600_000_000 + 86_400 * day), "result_columns": ["result"]}
        write_text(folder / f"{day}-py.json", json.dumps(file | {"results": {"b.time_parse": [[seconds]]}}))
    assert command("import", "asv/results").exit_code == 0
    page = page_of().read_text()
    assert "got worse (1 s → 2 s, seen in 1 run so far). Commits: 4444444444..5555555555." in page
    assert "2020-09-18 12:26 UTC" in page.partition("</header>")[0]


def test_a_runs_own_report_draws_its_branch_beside_the_main_one():
    for day, (branch, level) in enumerate([("main", 1), ("main", 1), ("other", 5), ("idea", 2)]):
        run = night(day, case("a", STEADY * level), git_branch=branch)
    *_, chart = history(run.folder, summarise(run.folder).run)
    drawn = {line["name"]: (line["y"], any(line["stepped"])) for line in chart.views[0]["lines"]}
    assert drawn == {"v=a · branch main": ([1, 1], False), "v=a · branch idea": ([2], False)}
