import json
from collections import Counter
from pathlib import Path

import pytest
from commands import benchloom, user_step, write_campaign
from hypothesis import given
from hypothesis import strategies as st

from benchloom._campaign.plan import load_plan, make_plan
from benchloom._campaign.source import Source
from benchloom._core.errors import InputError

PACK = "{kind: pack, data: builtin:docstrings, tokenizer: a/b, max_length: 8"


def plan_of(text, *settings, tags=()):
    Path("nightly.yaml").write_text(text)
    return load_plan("nightly.yaml", settings, tags)


def params(plan, step=0):
    return [case.params for case in plan.steps[step].cases]


def test_a_matrix_multiplies_out_and_exclude_removes_combinations():
    plan = plan_of("""steps:
      g:
        kind: gemm
        matrix: {precision: [float32, bfloat16], warmup: [0, 1]}
        exclude: [{precision: bfloat16, warmup: 0}]""")
    assert [tuple(each.values()) for each in params(plan)] == [("float32", 0), ("float32", 1), ("bfloat16", 1)]
    assert plan.campaign.name == "nightly"


def test_a_dotted_axis_reaches_inside_and_keeps_its_neighbours(tmp_path):
    step = user_step("known", "python", args={"step": "not a reference"}, matrix={"args.length": [1, 2]})
    cases = load_plan(str(write_campaign(tmp_path, {"mine": step}))).steps[0].cases
    assert [case.config.args for case in cases] == [{"step": "not a reference", "length": n} for n in (1, 2)]


def test_an_excluded_combination_may_be_invalid():
    plan = plan_of("""steps:
      g: {kind: gemm, matrix: {gpus: [0, 1], ranks: [1, 2]}, exclude: [{gpus: 1, ranks: 2}]}""")
    assert len(params(plan)) == 3


def test_using_an_output_makes_an_edge_and_an_axis():
    plan = plan_of(f"""repeats: 2
steps:
  tune:
    kind: train
    model: a/b
    data: {{step: chats}}
    matrix: {{batch_size: [1, 2]}}
    exclude: [{{batch_size: 2, chats.max_length: 16}}]
  chats: {PACK}, matrix: {{max_length: [8, 16]}}}}""")
    chats, tune = plan.steps
    assert (tune.after, len(chats.rounds), len(tune.rounds)) == (["chats"], 1, 2)
    assert [tuple(each.values()) for each in params(plan, 1)] == [(1, 8), (1, 16), (2, 8)]
    assert [case.inputs["chats"] for case in tune.cases] == [chats.cases[n].id for n in (0, 1, 0)]


def test_a_case_keeps_its_id_and_its_exclusion_when_the_step_it_uses_is_narrowed():
    text = f"""steps:
  chats: {PACK}, matrix: {{max_length: [8, 16]}}}}
  tune: {{kind: train, model: a, data: {{step: chats}},
    matrix: {{seed: [1, 2]}}, exclude: [{{seed: 2, chats.max_length: 16}}]}}"""
    [narrowed] = plan_of(text, "steps.chats.max_length=16").steps[1].cases
    assert narrowed.id == plan_of(text).steps[1].cases[1].id


def test_tags_and_variables_stay_as_written_but_other_numbers_are_numbers():
    text = """tags: {torch: 2.10, commit: 1234e56}
steps:
  env: {kind: gemm, warmup: &n 010, env: {<<: {A: *n}}, matrix: {env.B: [12.10, 0xff]}, exclude: [{env.B: 0xff}]}"""
    plan = plan_of(text, "tags.build=007", "env={C: 1.0}")
    [case] = plan.steps[0].cases
    assert plan.campaign.tags == {"torch": "2.10", "commit": "1234e56", "build": "007"}
    assert (case.config.env, case.config.warmup) == ({"A": "010", "B": "12.10", "C": "1.0"}, 10)


@pytest.mark.parametrize(("matrix", "setting"), [("env: [{A: x}]", "env.A=y"), ("env.A: [x]", "env={A: y}")])
def test_a_setting_that_an_axis_would_overwrite_is_refused(matrix, setting):
    with pytest.raises(InputError, match="would overwrite this"):
        plan_of(f"steps:\n  g: {{kind: gemm, matrix: {{{matrix}}}}}", f"steps.g.{setting}")


def test_steps_inherit_env_and_seed():
    plan = plan_of("seed: 7\nenv: {A: 1, B: no}\nsteps:\n  g: {kind: gemm, env: {A: true}, timeout: 1.5m}")
    config = plan.trials[0].case.config
    assert (config.env, config.seed, config.timeout) == ({"A": "true", "B": "no"}, 7, 90)


def test_a_case_id_never_changes():
    plan = plan_of("steps:\n  g: {kind: gemm, iterations: 5, matrix: {warmup: [1], precision: [float32]}}")
    assert plan.trials[0].case.id == "f31bdf57d014f1e6"


def test_set_and_tag_change_the_file_without_touching_its_aliases():
    text = "tags: {day: 2026-01-02, a: b}\nsteps:\n  g: &g {kind: gemm, warmup: 9}\n  h: *g"
    settings = ["steps.g.sizes=[8, 16]", "steps.g.warmup=null", "repeats=2", "env.ID=007"]
    plan = plan_of(text, *settings, tags=["a=c=d"])
    g, h = (step.cases[0].config for step in plan.steps)
    assert (g.sizes, g.warmup, h.sizes, h.warmup, h.env) == ([8, 16], 3, None, 9, {"ID": "007"})
    assert (len(plan.trials), plan.campaign.tags) == (4, {"day": "2026-01-02", "a": "c=d"})


def test_set_narrows_an_axis_and_is_not_lost_to_it():
    text = "steps:\n  g: {kind: gemm, matrix: {warmup: [1, 2], env.A: [x]}}"
    assert params(plan_of(text, "steps.g.warmup=5", "steps.g.matrix.env.A=[y]")) == [{"warmup": 5, "env.A": "y"}]


def test_paths_start_at_the_file_but_typed_ones_start_here(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("a.jsonl", "sub/a.jsonl"):
        (tmp_path / name).touch()
    path = write_campaign(
        tmp_path / "sub", {"p": {"kind": "pack", "data": "a.jsonl", "tokenizer": "b", "max_length": 8}}
    )
    assert load_plan(str(path)).trials[0].case.config.data == str(tmp_path / "sub/a.jsonl")
    assert load_plan(str(path), ["steps.p.data=a.jsonl"]).trials[0].case.config.data == str(tmp_path / "a.jsonl")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "c.yaml").write_text("name: é\r\nsteps:\r\n  g: {kind: gemm}\r\n", encoding=encoding)
    assert load_plan("c.yaml").campaign.name == "é"


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("g:\n    kind: gemm\n    iteration: 3", ":4: steps.g.iteration: unknown key. Did you mean 'iterations'?"),
        ("g: {kind: gemm, iterations: '3'}", ":2: steps.g.iterations: must be a valid integer, not '3'."),
        ("g: {kind: gemm, iterations: true}", "steps.g.iterations: must be a valid integer, not True."),
        ("g: {kind: gemm, repeats: 0}", "steps.g.repeats: must be a whole number from 1, or auto, not 0."),
        ("g: {kind: gem}", "steps.g.kind: unknown kind 'gem'. Did you mean 'gemm'?"),
        ("g: {}", "steps.g.kind: this key is required"),
        ("g:", "steps.g: must be a mapping"),
        ("../g: {kind: gemm}", "steps.../g: a step's name has"),
        ("g: {kind: gemm}\nrepeat: 2", ":3: repeat: unknown key. Did you mean 'repeats'?"),
        ("g: {kind: gemm}\n  g: {kind: gemm}", "line 3 is not valid YAML: found duplicate key"),
        ("g: {kind: gemm", "is not valid YAML"),
        ("g: &g {kind: gemm, env: *g}", "nested over 50 levels"),
        ("g: {kind: gemm, timeout: soon}", "steps.g.timeout: 'soon' is not a time"),
        ("g: {kind: gemm, gpus: 2, ranks: 3}", "steps.g: gpus is 2 and ranks is 3"),
        ("g: {kind: gemm, needs: h}", "steps.g.needs: there is no step 'h'"),
        ("g: {kind: gemm, needs: [h]}\n  h: {kind: gemm, needs: [g]}", "cycle: g needs h needs g"),
        ("g: {kind: gemm, matrix: {warmup: [1, -1]}}", "steps.g.matrix.warmup: must be greater than or equal to 0"),
        ("g: {kind: gemm, matrix: {warmup: []}}", "steps.g.matrix.warmup: this is empty"),
        ("g: {kind: gemm, matrix: {warmup: [1, 1]}}", "a value stands twice"),
        ("g: {kind: gemm, matrix: {repeats: [1, 2]}}", "a matrix cannot vary 'repeats'"),
        ("g: {kind: gemm, matrix: {warmup: [1]}, exclude: [{warmup: 1}]}", "this leaves no case"),
        ("g: {kind: gemm, matrix: {warmup: [1]}, exclude: [{warmup: 2}]}", "warmup is never 2"),
        ("g: {kind: gemm, matrix: {warmup: [1]}, exclude: [{warmp: 1}]}", "'warmp' is not an axis"),
        ("p: {kind: pack, data: gone.jsonl, tokenizer: a, max_length: 8}", "steps.p.data: there is no file /"),
        (f"p: {PACK}, ranks: 2}}", "runs in one process"),
        ("t: {kind: train, model: ./gone, data: {step: t}}", "steps.t.model: there is no folder"),
        ("t: {kind: train, model: a, data: gone}", "steps.t.data: there is no file"),
        ("g: {kind: gemm}\n  t: {kind: train, model: a, data: {step: g}}", "'g' is a gemm step, which has no output"),
        ("s: {kind: seq2seq, model: a, data: ~nobody-at-all/news}", "there is no file"),
        (f"s: {{kind: seq2seq, model: a, data: {'x' * 300}}}", "there is no file"),
        ("g: {kind: gemm, sizes: !!bool x}", "not valid YAML"),
        ("s: {kind: seq2seq, model: a, data: news}", "news.source"),
        ("m: {kind: python, function: gone.py:f}", "steps.m.function: there is no file"),
        (f"m: {json.dumps(user_step('knwn', 'python'))}", "does not define 'knwn'. Did you mean 'known'?"),
    ],
)
def test_bad_input_names_the_file_the_key_and_the_remedy(steps, message):
    with pytest.raises(InputError, match=r"nightly\.yaml") as error:
        plan_of(f"steps:\n  {steps}\n")
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("repeats", "write it as --set key=value"),
        ("steps.h.warmup=1", "no step 'h'"),
        ("steps.g.warmup=x", r"steps.g.warmup \(from --set\): must be a valid integer"),
        ("steps.g.warmp=null", "unknown key"),
        ("steps.g.kind.x=1", "'kind' is not a mapping"),
    ],
)
def test_a_bad_setting_is_refused(setting, message):
    with pytest.raises(InputError, match=message):
        plan_of("steps:\n  g: {kind: gemm}", setting)


@given(st.integers(1, 4), st.integers(1, 4), st.integers(0, 2**32 - 1), st.permutations("abc"))
def test_each_repeat_runs_every_case_once_and_after_its_needs(cases, repeats, seed, names):
    needs = {"a": [], "b": ["a"], "c": ["b", "a"]}
    steps = {name: {"kind": "gemm", "needs": needs[name], "matrix": {"warmup": list(range(cases))}} for name in names}
    first, second = (
        make_plan(Source("test", Path(), {"name": "n", "seed": seed, "repeats": repeats, "steps": steps})).trials
        for _ in range(2)
    )
    assert first == second
    assert set(Counter(trial.label for trial in first).values()) == {1}
    expected = [(step, repeat) for step in "abc" for repeat in range(repeats) for _ in range(cases)]
    assert [(trial.case.step, trial.repeat) for trial in first] == expected


def test_the_order_of_cases_differs_between_repeats():
    rounds = plan_of("repeats: 4\nsteps:\n  g: {kind: gemm, matrix: {warmup: [1, 2, 3, 4]}}").steps[0].rounds
    assert len({tuple(trial.case.id for trial in trials) for trials in rounds}) > 1


def test_dry_run_lists_the_trials_and_writes_nothing(tmp_path):
    rows = json.loads(benchloom("run", "quickstart", "--dry-run", "--format", "json").stdout)
    assert Counter(row["kind"] for row in rows) == {"pack": 1, "train": 6, "seq2seq": 1, "gemm": 1}
    assert list(tmp_path.iterdir()) == []


def test_bad_input_exits_with_2_and_no_traceback(tmp_path):
    result = benchloom("run", "gone.yaml")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith(f"error: There is no campaign file {tmp_path}/gone.yaml.")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * 2**20 + "\nsteps: {}", "up to 1 MiB"),
        ("steps: " + "[" * 60 + "]" * 60, "nested over 50 levels"),
        ("steps: " + "[" * 5000 + "]" * 5000, "nested over 50 levels"),
        ("steps: &a [*a]", "nested over 50 levels"),
        (
            "a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
            "over 200,000 values",
        ),
        ("{repeats: 1000000000, steps: {g: {kind: gemm}}}", "steps.g: .* over 100,000 trials"),
        (
            f"steps: {{g: {{kind: gemm, matrix: {{a: &all {list(range(999))}, b: *all, c: *all, d: *all}}}}}}",
            "over 100,000 trials",
        ),
    ],
    ids=["size", "deep", "deeper", "endless", "aliases", "repeats", "matrix"],
)
def test_a_campaign_far_past_real_use_is_refused(text, message):
    Path("c.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_plan("c.yaml")


def test_a_labels_name_keeps_its_dots_and_its_value_is_text():
    Path("c.yaml").write_text("steps: {g: {kind: gemm, labels: {rack: 07}, matrix: {labels.ray.io/zone: [1.10]}}}")
    [trial] = load_plan("c.yaml", ["steps.g.labels.ray.io/spot=!true"]).trials
    assert trial.case.config.labels == {"rack": "07", "ray.io/zone": "1.10", "ray.io/spot": "!true"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("labels: {a: 'in(b'}", "is no selector"),
        ("runtime_env: {pips: [torch]}", "Did you mean 'pip'"),
        ("runtime_env: {pip: gone.txt}", "there is no file"),
        ("runtime_env: {py_modules: [gone]}", "there is no folder"),
    ],
)
def test_a_bad_selector_or_environment_is_refused(keys, message):
    Path("c.yaml").write_text(f"steps: {{g: {{kind: gemm, {keys}}}}}")
    with pytest.raises(InputError, match=message):
        load_plan("c.yaml")
