"""What a kind can declare, and that nothing is guessed from the names of its keys or metrics."""

import json
from pathlib import Path

import pytest
from commands import GUARD, ROOT, query, write_campaign
from fleets import command, diagnosed, store, trial

from benchloom._campaign.fingerprint import fingerprint
from benchloom._campaign.inputs import Inputs, hub_inputs, local_inputs, relocated
from benchloom._campaign.plan import load_plan
from benchloom._core.errors import InputError
from benchloom._core.hub import HubModel
from benchloom._core.kinds import KINDS
from benchloom._store.views import open_runs, run_folders
from benchloom.tasks.worker.rank import Rank, run_rank


@pytest.fixture(autouse=True)
def _installed(tmp_path, monkeypatch):
    entries = ["odd = odd_kinds:ODD", "nested = odd_kinds:NESTED", "broken = gone:KIND", "wrong = odd_kinds:run"]
    entries += ["defaults = odd_kinds:DEFAULTS", "clashing = odd_kinds:CLASHING"]
    (folder := tmp_path / "site/odd-2.0.dist-info").mkdir(parents=True)
    (folder / "METADATA").write_text("Name: odd\nVersion: 2.0\n")
    (folder / "entry_points.txt").write_text("\n".join(["[benchloom.kinds]", *entries, "burn = odd_kinds:ODD"]))
    monkeypatch.syspath_prepend(folder.parent)
    monkeypatch.syspath_prepend(GUARD.parent)
    vars(KINDS).clear()
    yield
    vars(KINDS).clear()


def config_of(kind="odd", **keys):
    return load_plan(str(write_campaign(Path.cwd(), {"s": {"kind": kind, **keys}}))).trials[0].case.config


def test_a_key_is_no_input_for_its_name_alone():
    config = config_of(args=["a", "b"], model="org/name", function="/etc/passwd:f")
    assert (local_inputs(config), hub_inputs(config), config.gpus) == ([], [], 0)


def test_a_key_is_an_input_by_its_type_wherever_that_stands(tmp_path):
    Path("folder").mkdir()
    for name in ("a.txt", "folder/b.txt"):
        Path(name).write_text(name)
    config = config_of(tables={"x": ["a.txt", "folder"]}, teacher="org/name", rows={"hub": "org/set"})
    file, folder = local_inputs(config)
    assert hub_inputs(config) == [("teacher", HubModel("org/name", weights=True)), ("rows", config.rows)]
    assert relocated(config, {file: ["/copy/a.txt"], folder: ["/copy/f"]}).tables == {"x": ["/copy/a.txt", "/copy/f"]}
    before = Inputs().digests(config)
    Path("folder/b.txt").write_text("other")
    assert before.keys() == {"tables"}
    assert Inputs().digests(config) != before
    with pytest.raises(InputError, match=r"steps\.s\.tables\.x\.0: there is no file"):
        config_of(tables={"x": ["gone.txt"]})


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("broken", "cannot be loaded from gone:KIND: ModuleNotFoundError"),
        ("wrong", "must name a benchloom.Kind"),
        ("burn", "is both .*odd_kinds:ODD.* Uninstall one"),
        ("clashing", "has a key 'repeats', a name that Benchloom uses"),
        ("nested", "Nested has an input inside Inner"),
    ],
)
def test_a_faulty_kind_is_named_and_spoils_no_other(kind, message):
    with pytest.raises(InputError, match=message):
        local_inputs(config_of(kind))
    assert config_of("gemm").precision == "float32"


def test_a_default_is_an_input_too_and_a_neutral_one_may_change(tmp_path):
    def seen(**texts):
        for name, text in texts.items():
            Path(f"{name}.txt").write_text(text)
        return fingerprint(load_plan(str(write_campaign(tmp_path, {"s": {"kind": "defaults"}}))), Inputs())

    assert seen(a="1", b="1") == seen(b="22") != seen(a="22")
    config = config_of("defaults")
    assert (config.words, [each.source.hub for each in hub_inputs(config)]) == (str(tmp_path / "a.txt"), ["org/set"])
    assert command("trial", "defaults").exit_code == 0


def test_a_kind_without_torch_can_go_to_each_gpu_and_its_ranks_are_known_to_start_apart(tmp_path):
    assert config_of(placement="each-gpu").gpus is None
    records = {}
    assert run_rank(Rank("odd", config_of(ranks=2), 0, str(tmp_path)), records.__setitem__).status == "ok"
    assert records["flag"] == {"name": "started-apart"}


def test_a_metric_whose_direction_differs_between_nodes_counts_each_repeat_once():
    metrics = {"a": {"metric": "m", "value": 1, "better": "lower"}, "b": {"metric": "m", "value": 1}}
    store(*(trial(node, None, 1, metrics=[metric]) for node, metric in metrics.items()))
    assert query("results", "select distinct repeats from _evidence") == [(1,)]


def test_roles_decide_the_verdicts_and_results_read_the_same_without_the_kind(tmp_path):
    for speed, log_level in ((2, 0), (1, 9)):
        assert command("trial", "odd", f"--set=env.SPEED={speed}", f"--set=log_level={log_level}").exit_code == 0
    assert query("results", "select distinct versions ->> 'odd' from trials") == [("2.0",)]
    (tmp_path / "site/odd-2.0.dist-info/entry_points.txt").unlink()
    vars(KINDS).clear()
    rows = [json.loads(line) for line in command("compare", "previous", "latest", "--format=jsonl").stdout.splitlines()]
    assert {row["metric"] for row in rows if not row["by_product"]} == {"moves_per_second", "tokens"}
    assert {row["changes"] for row in rows} == {None}
    assert query("results", "select distinct value from summary where metric = 'p90_seconds'") == [
        (pytest.approx(1.7),)
    ]
    assert query("results", "from micro_summary") == []
    assert command("report").exit_code == 0
    assert "Moves ↑" in max(Path("results").glob("runs/*/report.html")).read_text()


def test_diagnosis_and_verdicts_judge_a_series_by_the_same_speed():
    work = {"flops": 1e12, "tokens": 5, "samples": 1}
    run = store(*(trial("a", gpu, 1 + (gpu == 2), kind="train", series="", work=work) for gpu in range(3)))
    assert [row["check"] for row in diagnosed("latest")[1]] == ["train tokens_per_second"]
    with open_runs([run.folder]) as connection:
        assert connection.execute("select arg_min(metric, speed_rank) from _evidence").fetchall() == [
            ("tokens_per_second",)
        ]


@pytest.mark.parametrize("kind", ["infer", "pack", "python", "seq2seq", "train", "gemm"])
def test_a_trial_of_release_0_1_is_read_as_its_kind_declares_today(kind):
    store(trial("a", kind=kind), trial("a", kind=kind, traits=KINDS[kind].config.traits()))
    with open_runs(run_folders(Path("results"))) as connection:
        newer_keys = "profile", "lockstep", "target_loss", "evaluations"
        older_keys = f"[key for key in neutral_keys if key not in {newer_keys}] as neutral_keys"
        query = f"select distinct * exclude (trial_id, declared, percentiles) replace ({older_keys}) from _traits"
        assert len(connection.execute(query).fetchall()) == 1


def test_no_shared_view_names_a_kind():
    shared = [path for folder in ("tables", "figures", "verdicts") for path in (ROOT / "sql" / folder).glob("*.sql")]
    assert len(shared) > 20
    assert [(path.name, kind) for path in shared for kind in KINDS if f"'{kind}'" in path.read_text()] == []
