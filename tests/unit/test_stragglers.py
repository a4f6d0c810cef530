"""Which rank the others wait for, on literal rows."""

import random

import pytest
from commands import query
from fleets import command, store
from report_pages import remarks
from train_cases import case

from benchloom._analysis.markdown import markdown
from benchloom._analysis.summary import summarise

SOUND = {"pace": 1, "work": 1, "loading": 0.01}
PLANTS = {"device": {"pace": 1.5}, "batches": {"work": 1.5}, "loader": {"loading": 0.51}}


def trial(plants=None, *, name="a", ranks=2, steps=10, repeat=0, noise=0, uneven=0, fixed=0, device="cuda:{}"):
    """`plants` maps ranks to changes of `SOUND`, or to a function of the step that gives those."""
    draw, rows = random.Random(f"{name} {repeat}"), []
    for step in range(steps):
        own = []
        for rank in range(ranks):
            plant = (plants or {}).get(rank, {})
            pace, work, loading = (SOUND | (plant(step) if callable(plant) else plant)).values()
            work *= draw.lognormvariate(0, uneven)
            busy = loading + pace * (fixed + work) * draw.lognormvariate(0, noise)
            own.append({"rank": rank, "busy_seconds": busy, "data_seconds": loading, "flops": work, "samples": 1})
        key = {"series": "", "iteration": step, "warmup": False, "seconds": max(row["busy_seconds"] for row in own)}
        rows += [key | row for row in own]
    places = [{"rank": rank, "node": f"n{rank // 8}", "device": device.format(rank % 8)} for rank in range(ranks)]
    return case(name, [1], repeat=repeat)[0] | {"iterations": rows, "ranks": places}


def named(*trials):
    store(*trials)
    return query("results", "select params ->> 'v', rank, cause from stragglers order by all")


def test_each_cause_is_named_with_its_place_and_its_cost():
    store(*(trial({9: plant}, name=cause, ranks=16) for cause, plant in PLANTS.items()))
    rows = query(
        "results", "select params ->> 'v', cause, rank, node, device, lost_seconds, lost_share from stragglers"
    )
    cost = pytest.approx(0.5), pytest.approx(0.5 / 1.51)
    assert sorted(rows) == [(cause, cause, 9, "n1", "cuda:1", *cost) for cause in sorted(PLANTS)]


def test_a_slow_node_does_not_hide_behind_its_own_ranks():
    assert named(trial(dict.fromkeys(range(8, 16), PLANTS["device"]), ranks=16, steps=12)) == [
        ("a", rank, "device") for rank in range(8, 16)
    ]


def test_a_slow_device_shows_through_uneven_batches():
    assert named(trial({0: {"pace": 2}}, uneven=0.5, fixed=0.2, steps=20)) == [("a", 0, "device")]


def test_a_fixed_time_for_each_step_does_not_put_the_blame_on_the_rank_with_less_work():
    assert named(trial({1: {"work": 4}}, fixed=1)) == [("a", 1, "batches")]


def test_padding_is_work():
    padded = trial({0: PLANTS["device"]})
    for row in padded["iterations"]:
        row |= {"tokens": 80, "padded_tokens": (150, 100)[row["rank"]]}
    assert named(padded) == [("a", 0, "batches")]


def test_a_loader_that_stalls_now_and_then_is_named():
    assert named(trial({2: lambda step: {"loading": 3 * (step % 5 == 0)}}, ranks=8, steps=40)) == [("a", 2, "loader")]


def test_sound_runs_name_none_however_noisy_or_uneven():
    shapes = [(ranks, steps, kind) for ranks in (2, 4, 32) for steps in (10, 100) for kind in ("noise", "uneven")]
    trials = (
        trial(name=f"{ranks} {steps} {kind} {seed}", ranks=ranks, steps=steps, fixed=0.2, **{kind: 0.5})
        for ranks, steps, kind in shapes
        for seed in range(3)
    )
    assert named(*trials) == []


def test_too_few_steps_a_small_lag_one_stall_and_one_rank_name_none():
    few, small = trial({1: {"pace": 9}}, name="few", ranks=8, steps=7), trial({1: {"pace": 1.08}}, name="small")
    once, alone = trial({1: lambda step: {"loading": 99 * (step == 3)}}, name="once"), trial(name="alone", ranks=1)
    assert named(few, small, once, alone) == []


def test_a_rank_must_be_late_in_every_repeat_on_its_device():
    once = [trial({1: PLANTS["device"]} if repeat == 1 else {}, name="once", repeat=repeat) for repeat in range(3)]
    always = [trial({1: PLANTS["device"]}, name="always", repeat=repeat) for repeat in range(3)]
    assert named(*once, *always) == [("always", 1, "device")]


def test_one_repeat_does_not_blame_a_cpu_for_other_work_on_its_machine():
    def held_up(name, repeat, waiting=(0, 0.35)):
        speed = [{"rank": rank, "waiting_share": share, "stolen_share": 0} for rank, share in enumerate(waiting)]
        return trial({1: PLANTS["device"]}, name=name, repeat=repeat, device="cpu") | {"machine_speed": speed}

    trials = held_up("once", 0), held_up("both", 0, (0.35, 0.35)), held_up("twice", 0), held_up("twice", 1)
    assert named(*trials) == [("both", 1, "device"), ("twice", 1, "device")]


def test_the_terminal_markdown_and_the_report_have_the_same_sentence():
    run = store(trial({1: PLANTS["loader"]}))
    sentence = "The other ranks wait for rank 1 (n0 cuda:1): 500 ms a step, or 33% of the time. The cause is its loader"
    answer = summarise(run.folder)
    assert [text.startswith(f"v=a: {sentence}") for text in remarks(answer.steps[0])] == [True]
    command("report")
    for text in (command("show").stdout, markdown(answer.blocks), (run.folder / "report.html").read_text()):
        assert sentence in " ".join(text.replace("\\", "").split())
