"""The time and cost of an epoch, and the batch size that `auto` chose, on literal rows."""

from datetime import UTC, datetime
from pathlib import Path

import pytest
from commands import query
from fleets import command, store
from report_pages import remarks, texts
from train_cases import case

from benchloom._analysis.summary import summarise
from benchloom._analysis.verdicts.compare import compare, within

HOUR = {"epoch_flops": 3600e12}
ADDED = "batch_size, trained_parameters, epoch_seconds, epoch_cost, left_out_share, warning"


@pytest.mark.parametrize(
    ("metric", "work", "seconds"),
    [("epoch_flops", 30e12, 60), ("epoch_padded_tokens", 1000, 10), ("epoch_samples", 10, 5)],
)
def test_an_epoch_is_its_work_over_the_steady_rate_of_that_work(metric, work, seconds):
    store(*case("a", [2, 2], metrics={metric: work}))
    found = query("results", "select value, ci_low, unit, better from summary where metric = 'epoch_seconds'")
    assert found == [(seconds, seconds, "s", "lower")]


def test_an_older_run_and_another_kind_have_no_epoch():
    store(*case("a"), *case("b", kind="python", metrics={"epoch_samples": 10}))
    assert query("results", f"select {ADDED} from train_summary") == [(4, None, None, None, None, None)]
    assert query("results", "from summary where metric = 'epoch_seconds'") == []


def test_an_epoch_is_a_by_product():
    metrics = HOUR | {"epoch_left_out_share": 0.5}
    run = store(*case("a", metrics=metrics), *case("b", [2, 2], metrics=metrics, against="a"))
    rows = {row.metric: (row.by_product, row.regression) for row in within(run.folder).rows}
    assert [rows[name] for name in (*metrics, "epoch_seconds")] == [(True, False)] * 3


@pytest.mark.parametrize(("latest", "cost"), [(2.5, 20), (0, 0), (None, None)])
def test_the_cost_is_for_all_devices_at_the_latest_price(latest, cost):
    def trials(price, day, **row):
        config = {"nodes": 2, "ranks": 4, "price_per_gpu_hour": price}
        return case("a", [1], metrics=HOUR, config=config, started_at=datetime(2026, 1, day, tzinfo=UTC), **row)

    store(*trials(9, 1, repeat=1), *trials(latest, 2, repeat=0))
    assert query("results", "select epoch_seconds, epoch_cost from train_summary") == [(3600, cost)]


@pytest.mark.parametrize(("share", "words"), [(0.372, "37%"), (0.00001, "under 1%"), (0.999, "over 99%")])
def test_the_warning_gives_the_share_that_was_left_out(share, words):
    store(*case("a", metrics={"epoch_left_out_share": share}))
    warning = f"Packing dropped or cut {words} of the data's tokens, and an epoch leaves them out. Raise max_length."
    assert query("results", "select left_out_share, warning from train_summary") == [(share, warning)]


def test_rows_without_a_token_count_are_warned_of_too():
    store(*case("a", metrics={"epoch_left_out_share": 0}))
    assert query("results", "select warning from train_summary") == [
        ("Packing dropped some rows of the data, and an epoch leaves them out.",)
    ]


@pytest.mark.parametrize(
    ("config", "warning"),
    [
        ({"limit": 9, "price_per_gpu_hour": 1}, "The epoch has only the rows within limit."),
        ({"data": "random", "must_fit": False}, "The epoch is of random samples. Set data to get that of yours."),
        ({"data": "random", "limit": 9}, None),
        ({"data": "chats.jsonl", "limit": None, "price_per_gpu_hour": 1}, None),
    ],
)
def test_a_cost_or_a_ranking_says_if_the_epoch_is_not_of_the_whole_data(config, warning):
    store(*case("a", metrics=HOUR, config=config))
    assert query("results", "select warning from train_summary") == [(warning,)]


def test_the_summary_shows_time_cost_and_warning_together_and_hides_the_work():
    cut = HOUR | {"epoch_left_out_share": 0.37}
    run = store(
        *case("a", metrics=cut, config={"price_per_gpu_hour": 2.5}),
        *case("b", [0.5], metrics=cut),
        *case("c", [0.001], metrics=HOUR, config={"price_per_gpu_hour": 2.5}),
        *case("d", metrics=HOUR),
    )
    [step] = summarise(run.folder).steps
    assert step.table.columns[-2:] == ["epoch time", "epoch cost"]
    assert [row[-2:] for row in texts(step.table)] == [
        ("1 h", "2.50"),
        ("30 min", ""),
        ("3.6 s", "0.0025"),
        ("1 h", ""),
    ]
    warning = "Packing dropped or cut 37% of the data's tokens, and an epoch leaves them out. Raise max_length."
    assert remarks(step) == [f"v=a; v=b: {warning}"]


def auto(name, size, **row):
    details = {"batch_size": size, "trained_parameters": 7 * 10**10} if size else {}
    return case(name, config={"batch_size": "auto"}, details=details, metrics=HOUR, **row)


@pytest.mark.parametrize("kind", ["train", "infer", "seq2seq"])
def test_the_batch_size_is_the_one_chosen(kind):
    store(*auto("a", 24, kind=kind), *case("b", kind=kind), *auto("c", None, kind=kind))
    assert query("results", f"select batch_size from {kind}_summary order by case_id") == [(24,), (4,), (None,)]


def test_each_node_has_its_own_batch_size():
    store(*auto("a", 24, placed_node="x"), *auto("a", 8, placed_node="y"))
    found = query("results", "select node, batch_size, trained_parameters from train_summary order by node")
    assert found == [("x", 24, 7 * 10**10), ("y", 8, 7 * 10**10)]


def test_fastseqs_table_has_the_size_chosen():
    store(*auto("a", 24, kind="seq2seq"), *auto("b", None, kind="seq2seq", status="failed"))
    command("export", "--to", "fastseq", "-o", "out")
    assert [line.split("\t")[4] for line in Path("out/perf.tsv").read_text().splitlines()] == ["BatchSize", "24", "NA"]


def test_another_size_chosen_is_listed_beside_the_verdicts():
    differences = compare(store(*auto("a", 24)).folder, store(*auto("a", 16)).folder).differences
    assert differences == [("batch size chosen", "24", "16")]


def test_the_report_has_the_size_chosen_and_the_epoch():
    run = store(*auto("a", 24, flags=["no-padding"]))
    command("report")
    page = (run.folder / "report.html").read_text()
    assert all(text in page for text in ("batch_size: 24 (auto)", "Time of an epoch", "Raise batch_size."))


def with_steps(name, *steps):
    """A trial of an epoch with 100 steps and 30,000 slots. Each step is its slots and its seconds."""
    [trial] = case(name, [1], metrics={"epoch_padded_tokens": 30_000, "epoch_steps": 100})
    key = {"rank": 0, "series": "", "warmup": False}
    rows = [key | {"iteration": n, "padded_tokens": slots, "seconds": time} for n, (slots, time) in enumerate(steps)]
    return trial | {"iterations": rows}


def test_a_steps_fixed_time_is_not_scaled_with_the_work():
    """A step takes 1 s, and 10 ms a slot. So the epoch takes 400 s, whether the measured batches are small or large."""
    lengths = {"large": (400, 900, 500), "small": (50, 100, 150)}
    store(*(with_steps(name, *((n, 1 + n / 100) for n in slots)) for name, slots in lengths.items()))
    assert query("results", "select round(epoch_seconds, 6) from train_summary") == [(400,), (400,)]


def test_noise_cannot_take_the_estimate_past_the_rate_of_work_or_that_of_steps():
    falling, steep = [(99, 3), (100, 2), (101, 1)], [(99, 1), (100, 2), (101, 3)]
    store(with_steps("a", *falling), with_steps("b", *steep), with_steps("c", *[(100, 2)] * 3))
    assert query("results", "select round(epoch_seconds, 6) from train_summary order by case_id") == [
        (200,),
        (600,),
        (600,),
    ]


def test_steps_of_nearly_equal_work_do_not_take_noise_for_a_fixed_time():
    """The epoch has 1.2 steps of work in two steps, as with the largest batch that fits. It takes about 12 s."""
    steps = [(25_000 + 10 * n, 10 + (-1) ** n * 0.5) for n in range(10)]
    trial = with_steps("a", *steps)
    trial["metrics"][1]["value"] = 2
    store(trial, with_steps("steady", (100, 2), (200, 2), (300, 2)))
    found = query("results", "select epoch_seconds from train_summary order by case_id")
    assert found == [(pytest.approx(12, rel=0.01),), (pytest.approx(200),)]


def saves(count, pause, complete=None, slowdown=0):
    times = {"pause": pause, "complete": complete or pause, "slowdown": slowdown}
    return HOUR | {"epoch_saves": count, "save_bytes": 84e9} | {f"save_{k}_seconds": v for k, v in times.items()}


@pytest.mark.parametrize(
    ("metrics", "seconds"),
    [(saves(4, 90), 360), (saves(4, 5, 100, 3), 3 * 8 + 100), (saves(4, 5, 1000, 3), 3 * 100 + 1000)],
    ids=["blocking", "async", "async, and slower than the steps between two saves"],
)
def test_an_epochs_time_and_cost_include_its_saves(metrics, seconds):
    store(*case("a", metrics=metrics, config={"price_per_gpu_hour": 36}))
    [row] = query("results", "select epoch_save_seconds, epoch_seconds, epoch_cost from train_summary")
    assert row == pytest.approx((seconds, 3600 + seconds, 36 + seconds / 100))


def test_a_repeat_that_could_not_save_takes_the_saves_of_the_others():
    store(
        *case("a", [1], metrics=saves(2, 50)), *case("a", [1], metrics=HOUR, details={"not_saved": "Full."}, repeat=1)
    )
    assert query("results", "select epoch_seconds, warning from train_summary") == [(3700, None)]


def test_a_cost_with_no_save_says_why():
    config = {"save": "auto", "price_per_gpu_hour": 1}
    first = case("a", [1], metrics=HOUR, config=config, details={"not_saved": "Full."})
    store(*first, *case("a", [1], metrics=HOUR, config=config, repeat=1), *case("b", metrics=HOUR, config=config))
    assert query("results", "select warning from train_summary order by case_id") == [
        ("No checkpoint could be saved, so an epoch leaves saving out. Full.",),
        ("No checkpoint was measured, so an epoch leaves saving out. Run the step again.",),
    ]


def test_the_answer_says_how_much_is_saving_and_how_often():
    config = {"save_steps": 500}
    run = store(
        *case("a", metrics=saves(4, 5, 100, 3), config=config | {"save": "async"}),
        *case("b", metrics=saves(4, 100), config=config),
        *case("c", metrics=HOUR, config=config, details={"not_saved": "The disk is full."}),
    )
    assert remarks(summarise(run.folder).steps[0]) == [
        "v=c: No checkpoint could be saved, so an epoch leaves saving out. The disk is full.",
        "An epoch includes a checkpoint after every 500 steps and at its end. "
        "With v=a, saving takes 2.07 min (3.3% of it), for 4 checkpoints of 84 GB. "
        "Each pauses training for 5 s, is complete after 1.67 min, and meanwhile adds 3 s to the steps. "
        "With v=b, saving takes 6.67 min (10% of it), for 4 checkpoints of 84 GB. "
        "That is on the scratch disk. Set save_folder to measure another.",
    ]
