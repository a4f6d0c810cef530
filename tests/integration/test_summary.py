"""The summary that ends a run: a table, a sentence and notes for each step."""

import json

import pytest
from fleets import command, store, trial
from report_pages import remarks, texts
from train_cases import case

from benchloom._analysis.summary import summarise, write_summaries
from benchloom._cli import output

STEADY = [0.99, 1, 1.01]
HALVED = [0.505, 0.5, 0.495]


def summary(*trials, **options):
    [step] = summarise(store(*trials, **options).folder).steps
    return step


def column(step, name):
    return [row[step.table.columns.index(name)] for row in texts(step.table)]


def unplaced(*arguments, **options):
    return trial("a", None, *arguments, placed_node=None, **options)


def test_two_cases_get_a_table_and_the_answer():
    memory = {"peak_memory_bytes": 2.4e9}
    store(*case("a", STEADY, metrics=memory), *case("b", HALVED, metrics=memory, against="a", flags=["drifted"]))
    assert [" ".join(line.split()) for line in command("show").stdout.splitlines()] == [
        "tune (train)",
        "v tokens per second 95% interval ratio verdict peak memory",
        "a 100 tokens/s 97.5 to 102 baseline 2.4 GB",
        "b 200 tokens/s 195 to 205 2.000 faster 2.4 GB",
        "v=b is faster than v=a: the ratio is 2.000 (95% interval: 1.903 to 2.102).",
        "! drifted in 3 of 6 trials (v=b): The speed changed while the trial ran. Raise warmup, and look",
        "for heat or other work on the node.",
        "",
    ]


@pytest.mark.parametrize(
    ("seconds", "word", "opening"),
    [
        ([2.02, 2, 1.98], "slower", "v=b is slower than v=a: the ratio is 0.500"),
        ([0.991, 1, 1.011], "same", "v=b is the same as v=a, within 2%"),
        ([0.3, 1.2, 0.5], "could not tell", "Could not tell whether v=b differs from v=a"),
        ([0.1], "could not tell", "Could not tell whether v=b differs from v=a: the ratio is 10.000. One repeat"),
    ],
)
def test_the_sentence_claims_what_the_verdict_does(seconds, word, opening):
    step = summary(*case("a", STEADY), *case("b", seconds, against="a"))
    assert column(step, "verdict") == ["baseline", word]
    assert step.result.startswith(opening)


def test_a_gain_that_could_be_chance_among_many_figures_is_not_claimed():
    noise = [each for name in "cdefg" for each in case(name, [0.9, 1.1, 1], against="a")]
    run = store(*case("a", [1, 1, 1]), *case("b", [0.87, 0.9, 0.93], against="a"), *noise)
    assert "faster" not in command("compare", run.id).stdout
    assert summarise(run.folder).steps[0].result.startswith("Could not tell whether 6 of 6 figures differ")


def test_cases_sort_as_numbers_and_a_failed_one_keeps_its_row():
    run = store(
        *case(16, HALVED, against=1),
        *case(4, [0.3, 1.2, 0.5], against=1),
        *case(1, STEADY),
        *case(64, [1], against=1, status="failed", error="Out of memory.\nMore.", log="logs/a.log"),
    )
    (run.folder / "logs").mkdir()
    (run.folder / "logs/a.log").touch()
    [step] = summarise(run.folder).steps
    assert column(step, "v") == ["1", "4", "16", "64"]
    assert column(step, "tokens per second")[-1] == "failed"
    assert step.result.startswith("Against the baseline, v=16 is faster. Could not tell whether v=4 differs")
    assert step.result.endswith("That leaves out 1 case with no result.")
    assert remarks(step) == [
        "Failed in 1 of 10 trials (v=64): Out of memory.\nThe run's folder has its log: logs/a.log"
    ]


def test_what_a_faster_case_pays_is_named():
    def with_memory(size, trials):
        row = {"rank": 0, "series": "", "metric": "peak_memory_bytes", "value": size, "unit": "B", "better": "lower"}
        return [each | {"metrics": [row]} for each in trials]

    step = summary(*with_memory(1e9, case("a", STEADY)), *with_memory(3e9, case("b", HALVED, against="a")))
    assert remarks(step) == ["Peak memory is worse than the baseline's for v=b (ratio 3.000)."]


def test_cases_whose_baseline_failed_are_not_ranked():
    step = summary(*case("a", status="timeout"), *case("b", against="a"), *case("c", [2, 2], against="a"))
    assert "No case was tested against another." in step.result
    assert "verdict" not in step.table.columns


def test_a_step_that_measured_nothing_says_why():
    step = summary(unplaced(status="unsupported", error="fio is not installed."))
    assert (step.table, step.result) == (None, "Nothing was measured, so there is no result.")
    assert remarks(step) == ["Unsupported in 1 of 1 trial: fio is not installed."]


def test_many_nodes_fold_into_the_middle_and_the_worst():
    step = summary(*(trial(f"node{n}", gpu, 2 if (n, gpu) == (10, 1) else 1) for n in range(12) for gpu in range(2)))
    assert texts(step.table) == [("8192", "middle of 24", "1 TFLOP/s", "500 GFLOP/s on node10 cuda:1", "1 s")]
    assert step.result.startswith("node10 cuda:1 is furthest behind, 50% from the median at 8192.")


def test_a_sweep_shows_its_largest_sizes_and_all_shows_the_rest():
    names = [f"{operation}/{4**n}" for operation in ("all-reduce", "broadcast") for n in range(6)]
    step = summary(*(unplaced(1, kind="collective", series=name, work={"bytes": 2e9}) for name in names))
    assert column(step, "series") == ["all-reduce/1024", "broadcast/1024"]
    assert "only the largest" in remarks(step)[0]
    everything = command("show", "--all").stdout
    assert everything.index("broadcast/4:") < everything.index("broadcast/16:")


def test_a_kind_from_another_package_shows_its_own_figures():
    words = {"metric": "distinct", "value": 7, "better": "higher", "label": "Distinct words"}
    step = summary(unplaced(0.5, kind="sort", series="", work={"samples": 50}, metrics=[words], flags=["odd"]))
    assert (column(step, "samples per second"), column(step, "distinct words")) == (["100 samples/s"], ["7"])
    assert step.result == "It measured 100 samples/s, in one repeat, which gives no interval."
    assert remarks(step)[0].startswith("odd: ")


def test_an_imported_run_has_a_row_per_figure_up_to_a_limit():
    metrics = [{"metric": f"copy_{n}_bw", "value": n + 1, "unit": "GB/s", "better": "higher"} for n in range(30)]
    step = summary(unplaced(kind="superbench", series="", metrics=metrics))
    assert texts(step.table)[:3] == [("copy_0_bw", "1 GB/s"), ("copy_1_bw", "2 GB/s"), ("copy_2_bw", "3 GB/s")]
    assert "the first 24 of 30 rows" in remarks(step)[0]


def test_an_imported_node_whose_figures_are_its_devices_has_no_row():
    step = summary(trial("a", None, kind="superbench"), trial("a", 0, 1, kind="superbench"))
    assert column(step, "where") == ["a cuda:0"]


def test_long_names_fit_100_columns():
    names = ["some/long-name-" * 6, "other/long-name-" * 6]
    store(*case(names[0], STEADY), *case(names[1], HALVED, against=names[0], flags=["no-telemetry"]))
    assert max(map(len, command("show", "--all").stdout.partition("Verdicts")[0].splitlines())) <= 100


@pytest.mark.parametrize("length", range(1, 90, 8))
def test_no_figure_is_broken_across_lines_however_long_a_cases_name(length):
    memory, (first, second) = {"peak_memory_bytes": 2.4e9}, ("a" * length, "b" * length)
    store(*case(first, STEADY, metrics=memory), *case(second, HALVED, metrics=memory, against=first))
    shown = command("show").stdout
    assert max(map(len, shown.splitlines())) <= 100
    assert f"{second} 200 tokens/s 195 to 205 2.000 faster 2.4 GB" in " ".join(shown.split())


def test_a_narrow_terminal_gets_the_figures_in_several_tables(monkeypatch):
    monkeypatch.setattr(output, "WIDTH", 40)
    memory = {"peak_memory_bytes": 2.4e9}
    store(*case("a", STEADY, metrics=memory), *case("b", HALVED, metrics=memory, against="a"))
    shown = command("show").stdout
    assert max(map(len, shown.splitlines())) <= 40
    assert all(part in " ".join(shown.split()) for part in ("v=b 200 tokens/s 195 to 205 2.000", "v=b faster 2.4 GB"))


def test_markdown_is_the_stored_summary_and_json_stays_raw():
    run = store(unplaced(3), status="cancelled")
    write_summaries(run.folder)
    shown = command("show", run.id, "--format=markdown").stdout
    assert shown == (run.folder / "summary" / "summary.md").read_text()
    assert shown.startswith("**This run ended as cancelled")
    assert "| 333 GFLOP/s |" in shown
    assert 1e12 / 3 in [row["value"] for row in json.loads(command("show", "--format=json").stdout)]
