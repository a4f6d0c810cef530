"""A run that an older release began resumes, though its kinds have gained keys."""

from types import SimpleNamespace

import pytest
from commands import write_campaign
from fleets import store
from noisy_runs import case

from benchloom._campaign.fingerprint import changes, fingerprint
from benchloom._campaign.inputs import Inputs
from benchloom._campaign.placement import Node
from benchloom._campaign.plan import load_plan
from benchloom._core.errors import InputError
from benchloom._runs.request import Resumed


@pytest.mark.parametrize(
    ("lacked", "settings", "expected"),
    [
        (["warmup", "precision", "env"], {}, []),
        (["warmup"], {"warmup": 3}, []),
        (["warmup"], {"warmup": 5}, ["warmup was 3, and is now 5"]),
        (["warmup"], {"without_gpus": {"warmup": 3}}, []),
        (["warmup"], {"without_gpus": {"warmup": 5}}, ["warmup without GPUs was 3, and is now 5"]),
        (["warmup"], {"warmup": 5, "without_gpus": {"warmup": 3}}, ["warmup was 3, and is now 5"]),
        # The older release had this key, and ran 20 iterations without GPUs too.
        ([], {"without_gpus": {"iterations": 10}}, ["iterations without GPUs was 20, and is now 10"]),
        ([], {"iterations": 10}, ["iterations was 20, and is now 10"]),
    ],
)
def test_a_key_that_the_stored_run_lacks_is_a_change_unless_at_its_default(tmp_path, lacked, settings, expected):
    def taken(**more):
        path = write_campaign(tmp_path, {"s": {"kind": "gemm", "iterations": 20} | more})
        return fingerprint(load_plan(str(path)), Inputs())

    stored = taken()
    for key in lacked:
        del stored["steps"]["s"]["cases"]["s"][key]
    assert changes(stored, taken(**settings)) == [f"steps.s: {line}" for line in expected]


@pytest.mark.parametrize(("version", "refused"), [("0.1.0", False), ("99.0", True)])
def test_only_a_known_earlier_release_may_have_begun_the_run(tmp_path, version, refused):
    now = fingerprint(load_plan(str(write_campaign(tmp_path, {"s": {"kind": "gemm"}}))), Inputs())
    assert bool(changes(now | {"Benchloom's version": version}, now)) == refused


def test_a_resume_refuses_to_go_on_without_the_output_that_a_trial_needs(tmp_path):
    (tmp_path / "texts.txt").write_text("A line.\n")
    steps = {
        "packs": {"kind": "pack", "data": str(tmp_path / "texts.txt"), "tokenizer": "some/model", "max_length": 64},
        "train": {"kind": "train", "model": "some/model", "data": {"step": "packs"}},
    }
    plan = load_plan(str(write_campaign(tmp_path, steps)))
    run = store(*case("packs", [1], case_id=plan.steps[0].cases[0].id))
    with pytest.raises(InputError, match="is gone, and trials still need it"):
        Resumed(run.folder, SimpleNamespace(nodes=[Node("a", 2, 0, {})])).remaining(plan)
