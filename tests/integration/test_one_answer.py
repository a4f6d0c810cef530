"""The terminal, Prefect's artifact and the report give the same answer."""

import html
import re
import secrets
import shutil

import pytest
from fleets import command, store, trial
from report_pages import remarks, texts
from servings import answered, planned, stored
from train_cases import case

from benchloom import SummaryTable, TimedStep
from benchloom._analysis.report.page import write_report
from benchloom._analysis.summary import summarise, write_summaries
from benchloom._analysis.verdicts.compare import Comparisons, compare, within
from benchloom._core.kinds import KINDS
from benchloom._runs.ending import note_strict_faults
from benchloom._store.baseline import set_baseline

STEADY, HALVED, DOUBLED = [0.99, 1, 1.01], [0.505, 0.5, 0.495], [2.02, 2, 1.98]
VERDICT = re.compile(r"\b(faster|slower|better|worse|same(?! outputs)|could not tell|baseline)\b")


class Sort(TimedStep):
    summary_table = SummaryTable(
        columns={"swaps": "swaps made", "median_seconds": "time"},
        sentence="It sorts {samples_per_second} with {algorithm}.",
        caveats={"presorted": "The input was already in order.", "lost": "It lost {lost} items."},
    )


def words(text):
    return " ".join(text.replace("`", "").split())


def text_of(page):
    body = re.sub(r"<(script|style).*?</\1>|</?code>", "", page.read_text(), flags=re.DOTALL)
    return words(html.unescape(re.sub(r"<[^>]*>", " ", body)))


def steps_of(kind, traits):
    """A winner, a loser, a flag and a failure, and beside that matrix a step of one case."""
    figures = {"fill": 0.9, "packs": 10, "tokens_in": 400, "tokens_dropped": 300, "tokens_cut": 0, "swaps": 7}
    shared = {"kind": kind, "traits": traits, "config": {"model": "m", "architecture": {"layers": 1}}}
    shared["metrics"] = figures if kind in ("pack", "sort") else {}
    rival = shared | {"step": kind, "against": "a"}
    return [
        *case("a", STEADY, **rival),
        *case("b", HALVED, flags=["drifted"], **rival),
        *case("c", DOUBLED, **rival),
        *case("d", [1], status="failed", error="It <broke>.", **rival),
        *case("a", STEADY, step=f"one-{kind}", **shared),
    ]


def test_every_sentence_and_verdict_of_show_is_in_the_report_and_the_artifact():
    configs = {name: KINDS[name].config for name in KINDS} | {"sort": Sort}
    run = store(*(each for name, config in configs.items() for each in steps_of(name, config.traits())))
    write_summaries(run.folder)
    shown = dict(section.partition("\n")[::2] for section in command("show").stdout.strip().split("\n\n"))
    assert len(shown) == 2 * len(configs)
    report = text_of(write_report(run.folder))
    answers, results = report.partition(" Answers ")[2].partition(" Answers ")[2].split(" Results ", 1)
    artifact = words(re.sub(r"\\(.)", r"\1", (run.folder / "summary/summary.md").read_text()))
    for step in summarise(run.folder).steps:
        sentences, rows = [step.result, *remarks(step)], texts(step.table)
        table, _, prose = words(shown[step.title]).partition(words(step.result))
        assert prose == "".join(f" ! {words(each)}" for each in sentences[1:])  # These steps have no mere notes.
        assert words(" ".join([step.title, *sentences])) in answers
        in_artifact = artifact.partition(f"### {step.title} ")[2].partition("###")[0]
        assert all(words(each) in in_artifact for each in sentences)
        verdicts = VERDICT.findall(table)
        assert len(verdicts) == (0 if step.name.startswith("one-") else 3)
        in_report = results.partition(f" {step.title} ")[2].partition("Every figure")[0]
        assert VERDICT.findall(in_report) == VERDICT.findall(in_artifact.partition(words(step.result))[0]) == verdicts
        assert words(" ".join(cell for row in rows for cell in row)) in in_report


def test_a_plug_ins_table_is_stored_with_its_trials():
    given = {"kind": "sort", "traits": Sort.traits(), "metrics": {"swaps": 7, "lost": 2}, "work": {"tokens": None}}
    [step] = summarise(store(*case("a", config={"algorithm": "heap", "presorted": True}, **given)).folder).steps
    assert step.table.columns[-2:] == ["swaps made", "time"]
    assert step.result == "It sorts 4 samples/s with heap."
    assert remarks(step) == ["The input was already in order.", "It lost 2 items."]


@pytest.mark.parametrize("traits", [None, {"percentiles": True}], ids=["0.1.0", "0.2.0"])
def test_what_changes_the_answer_stands_beside_it_also_in_older_runs(traits):
    packed = {"fill": 0.99, "tokens_in": 400, "tokens_dropped": 200, "tokens_cut": 100}
    run = store(
        *case("a", step="packs", kind="pack", metrics=packed, traits=traits),
        *case("a", config={"model": "llama-7b", "architecture": {"num_hidden_layers": 2}}, traits=traits),
        *case("b", config={"model": "llama-7b", "architecture": {}}, traits=traits, flags=["no-telemetry"]),
    )
    packs, tune = summarise(run.folder).steps
    assert [each.text for each in packs.caveats] == ["The packs leave out 75% of the data's tokens."]
    assert [each.text for each in tune.caveats] == [
        "v=a: The key architecture changed the model, so these are not the figures of llama-7b."
    ]
    assert [each.text.split()[0] for each in tune.notes] == ["no-telemetry"]


@pytest.mark.parametrize(
    ("seconds", "opening"),
    [
        (HALVED, "v=b measured best, at 200 tokens/s. It is faster than v=a: the ratio is 2.000 (95% interval"),
        ([1.515, 1.5, 1.485], "v=a measured best, at 100 tokens/s. v=b is slower than v=a: the ratio is 0.667"),
        ([0.3, 1.2, 0.5], "Against the baseline, v=c is slower. Could not tell whether v=b"),
    ],
)
def test_a_matrix_names_its_best_case_only_where_a_verdict_backs_it(seconds, opening):
    run = store(*case("a", STEADY), *case("b", seconds, against="a"), *case("c", DOUBLED, against="a"))
    assert summarise(run.folder).steps[0].result.startswith(opening)


def test_a_server_is_compared_only_with_another_under_the_same_load():
    first = {"server": "old", "concurrency": 1}
    run = stored(
        *(
            {
                "params": {"server": server, "concurrency": users},
                "baseline_case_id": f"s{first}",
                "repeat": repeat,
                "requests": [answered(0, ttft * users * noise)] * users,
            }
            for server, ttft in (("old", 0.1), ("new", 0.05))
            for users in (1, 8)
            for repeat, noise in enumerate(STEADY)
        )
    )
    comparison = within(run.folder)
    assert {(row.params["concurrency"], *row.differing.items()) for row in comparison.rows} == {
        (users, ("server", "old")) for users in (1, 8)
    }
    assert not comparison.regressed
    assert remarks(summarise(run.folder).steps[0]) == []


def sweep(baseline, versions, slower=(), failed=()):
    """`baseline` gives a case's from its users, as a plan does."""
    return stored(
        *(
            {
                "params": {"revision": version, "concurrency": users},
                "trial_id": secrets.token_hex(8),
                "baseline_case_id": f"s{baseline(users)}",
                "repeat": repeat,
                "status": "failed" if (version, users) in failed else "ok",
                "requests": [answered(0, 0.1 * users * noise * (2 if (version, users) in slower else 1))] * users,
            }
            for version in versions
            for users in (1, 8)
            for repeat, noise in enumerate(STEADY)
        )
    ).folder


def test_a_gate_finds_the_one_load_that_became_slower():
    first = {"revision": "old", "concurrency": 1}
    against = within(sweep(lambda users: first | {"concurrency": users}, ["old", "new"], slower=[("new", 8)]))
    between = compare(*(sweep(lambda _: first, ["old"], slower) for slower in ([], [("old", 8)])))
    for comparison in (against, between):
        assert {row.params["concurrency"] for row in comparison.rows} == {1, 8}
        assert {row.params["concurrency"] for row in comparison.rows if row.regression} == {8}


@pytest.mark.parametrize(("axes", "compares"), [({}, False), ({"seed": [1]}, False), ({"seed": [1, 2]}, True)])
def test_strict_asks_no_verdict_of_a_sweep_over_load_alone(axes, compares):
    assert planned(url="http://127.0.0.1:1", matrix={"concurrency": [1, 8]} | axes).compares_cases == compares


@pytest.mark.parametrize("users", [1, 8])
def test_a_failed_baseline_leaves_only_its_own_load_uncompared(users):
    comparison = within(sweep(lambda _: {"revision": "old", "concurrency": 1}, ["old", "new"], failed=[("old", users)]))
    assert [each.case for each in comparison.unmatched] == [f"revision=new, concurrency={users}"]


def test_the_report_counts_the_trials_with_a_flag_and_the_verdicts():
    trials = [*case("a", STEADY), *case("b", HALVED, against="a"), *case("c", DOUBLED, against="a")]
    trials[0]["trials"][0]["flags"] = ["drifted"]
    report = text_of(write_report(store(*trials).folder))
    assert "drifted in 1 of 9 trials (v=a): The speed changed" in report
    assert "Figures: 1 slower, 1 faster." in report


def test_a_page_is_not_green_once_the_run_that_it_was_compared_with_is_gone():
    before, run = store(*case("a", STEADY)).folder, store(*case("a", DOUBLED)).folder
    set_baseline(run, before)
    shutil.rmtree(before)
    assert status(write_report(run)) == ("warn", "undecided")


def status(page):
    return re.search(r'<h1>.*?class="pill (\w+)">(.*?)<', page.read_text(), re.DOTALL).groups()


def test_a_run_that_exits_with_1_is_not_shown_as_ok():
    missed = store(trial("a", None, 2, config={"expect": {"flops_per_second": [{"min": 1e12}]}}))
    assert status(write_report(missed.folder)) == ("bad", "did not pass")
    before, run = store(*case("a", STEADY)).folder, store(*case("a", DOUBLED)).folder
    assert status(write_report(run, comparisons=Comparisons(run, before))) == ("bad", "did not pass")
    note_strict_faults(run, ["Could not tell."], Comparisons(run))
    assert status(run / "report.html") == ("bad", "did not pass")
    note_strict_faults(run, [], Comparisons(run))  # A resume settled it.
    assert status(run / "report.html") == ("good", "ok")


def test_the_interval_of_automatic_repeats_is_called_sequential():
    store(*case("a", STEADY * 2, max_repeats=9), *case("b", HALVED * 2, against="a", max_repeats=9))
    assert "the ratio is 2.000 (95% sequential interval: " in words(command("show").stdout)
    compared = command("compare", "latest", "--format=markdown").stdout
    assert ("| 95% sequential interval |" in compared, "95% interval" in compared) == (True, False)
