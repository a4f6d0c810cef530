"""A training loss gets a verdict only against a case that saw the same samples."""

import pytest
from commands import query
from fleets import command, store
from train_cases import case

from benchloom._analysis.verdicts.compare import compare, within
from benchloom.tasks.kinds.train.config import Train

TWO, THREE = {"loss": 2}, {"loss": 3}


def loss(comparison):
    [row] = [row for row in comparison.rows if row.metric == "loss"]
    return row


def assert_unjudged(row):
    assert (row.baseline_value, row.value, row.regression, row.saw_different_samples) == (2, 3, False, True)
    assert [row.verdict, row.ratio, row.ci_low, row.ci_high, row.p_value, row.corrected_p_value] == [None] * 6
    assert (row.word, row.note) == ("no verdict", "saw different samples")


@pytest.mark.parametrize(
    "other",
    [{"work": THREE | {name: 7}} for name in ("samples", "tokens", "target_tokens")]
    + [{"work": THREE, "config": config} for config in ({"seed": 1}, {"limit": 2})]
    + [{"work": THREE, "inputs": '{"data": "other"}'}],
)
def test_other_samples_give_the_loss_no_verdict(other):
    assert_unjudged(loss(within(store(*case("a", work=TWO), *case("b", against="a", **other)).folder)))


def test_another_warm_up_leads_to_other_samples():
    later = case("b", work=THREE, against="a")
    for trial in later:
        trial["iterations"][0]["samples"] = 8
    assert_unjudged(loss(within(store(*case("a", work=TWO), *later).folder)))


def test_repeats_that_differ_among_themselves_did_not_see_the_same():
    def timed(work):
        return [*case("a", [1], work=work), *case("a", [1], work=work | {"samples": 8}, repeat=1)]

    comparison = compare(store(*timed(TWO)).folder, store(*timed(THREE)).folder)
    assert_unjudged(loss(comparison))
    assert comparison.headline == "No change beyond the margin of 2%. Figures: 1 with no verdict, 1 same."


def test_changed_settings_stay_incomparable():
    after = case("a", work=THREE | {"samples": 8}, config={"batch_size": 8})
    row = loss(compare(store(*case("a", work=TWO)).folder, store(*after).folder))
    assert (row.verdict, row.ratio, row.note) == ("incomparable", None, "batch_size: 4 → 8")


@pytest.mark.parametrize(
    "other",
    [
        {"config": {"precision": "bfloat16", "lora": {"rank": 16}}, "work": THREE | {"padded_tokens": 9, "flops": 9}},
        {"kind": "python", "work": THREE | {"samples": 7}},
    ],
)
def test_the_same_samples_and_other_kinds_keep_the_verdict(other):
    base = case("a", work=TWO, kind=other.get("kind", "train"))
    row = loss(within(store(*base, *case("b", against="a", **other)).folder))
    assert (row.word, row.ratio, row.regression, row.saw_different_samples) == ("worse", 1.5, True, False)


def test_every_reader_says_why():
    run = store(*case("padded", work=TWO), *case("packed", work=THREE | {"tokens": 200}, against="padded"))
    assert query("results", "select metric from verdicts where saw_different_samples") == [("loss",)]
    shown = command("compare", "latest")
    assert shown.exit_code == 0
    assert "except for the better. Figures: 1 faster, 1 with no verdict." in shown.stderr
    row = "| tune | v=packed vs v=padded | loss | 2 | 3 |  |  | no verdict | saw different samples |"
    assert row in within(run.folder).markdown()
    command("report")
    for text in (shown.stdout, (run.folder / "report.html").read_text()):
        assert "saw different samples" in text
        assert "one repeat" not in text


@pytest.mark.parametrize(
    ("new_keys", "note"),
    [
        ({"loss": "standard", "lora": None, "price_per_gpu_hour": 2}, None),
        ({"loss": "chunked"}, "loss: standard → chunked"),
    ],
)
def test_a_run_from_before_a_key_existed_counts_as_having_its_default(new_keys, note):
    older = store(*case("a", work=TWO))
    newer = store(*case("a", work=TWO, config=new_keys, traits=Train.traits()))
    row = loss(compare(older.folder, newer.folder))
    assert (row.changes, row.verdict) == (note, "incomparable" if note else "same")
