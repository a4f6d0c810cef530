"""What a case reads, how a node keeps it, and what a resume makes of a change."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from commands import write_campaign
from hypothesis import given
from hypothesis import strategies as st

from benchloom._campaign.fingerprint import changes, fingerprint
from benchloom._campaign.inputs import Inputs, local_inputs
from benchloom._campaign.plan import load_plan
from benchloom._core.bundle import read_bundle
from benchloom._core.errors import InputError
from benchloom._core.hub import model_files
from benchloom._runs.origin import Order, Origin
from benchloom._runs.request import checked_request
from benchloom._runs.run import Run
from benchloom._store.log import Log
from benchloom.tasks.worker.input_cache import InputCache


def write(folder, **files):
    for name, text in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return Path(folder).absolute()


def gone_bundle(folder, text):
    """A file that the node does not have."""
    bundle = read_bundle(write(folder, f=text), "named", ["f"])
    shutil.rmtree(folder)
    return bundle


def cache_in(folder, owner):
    """It has room for 10 bytes."""
    return InputCache({"BENCHLOOM_CACHE": f"{folder}/cache", "BENCHLOOM_CACHE_GB": "1e-8"}, owner)


def copy(cache, bundle, text, user="trial"):
    cache.begin(bundle, user)
    cache.write(bundle.key, f"{bundle.name}/f", 0, text.encode())
    cache.commit(bundle)
    return cache.locate(bundle, user)


def test_a_path_is_shared_only_if_its_content_is_the_same():
    bundle = read_bundle(write("data", a="one"), "tree")
    assert bundle.is_shared()
    for files, is_same in (({"a": "one"}, True), ({"a": "two"}, False), ({"a": "one", "b": ""}, False)):
        os.utime(write("data", **files) / "a", (len(files), is_same))
        assert bundle.is_shared() == is_same


@given(st.lists(st.tuples(st.sampled_from("abcde"), st.integers(0, 10)), max_size=12))
def test_the_cache_stays_within_its_limit_and_gives_the_right_content(requests):
    with tempfile.TemporaryDirectory() as folder:
        cache = cache_in(folder, "me")
        for letter, size in requests:
            bundle = gone_bundle(Path(folder, letter, str(size)), text := letter * size)
            assert Path(cache.locate(bundle, "trial") or copy(cache, bundle, text), "f").read_text() == text
            assert sum(path.stat().st_size for path in cache.folder.rglob("f")) <= 10
            cache.release("trial")


def test_a_copy_in_use_is_never_evicted_and_a_spoilt_one_never_used(tmp_path):
    ours, theirs = (cache_in(tmp_path, owner) for owner in "ab")
    first, second = gone_bundle("1", "x" * 6), gone_bundle("2", "y" * 6)
    kept = Path(copy(ours, first, "x" * 6), "f")
    with pytest.raises(InputError, match=r"no room .* Raise BENCHLOOM_CACHE_GB"):
        copy(theirs, second, "y" * 6)
    kept.write_text("z" * 6)
    assert ours.locate(first, "trial") is None
    with pytest.raises(InputError, match="2/f has changed since the run began"):
        copy(theirs, second, "edited")


def test_a_model_comes_with_one_format_of_its_weights():
    small, rest = ["config.json", "spiece.model"], ["README.md", "optimizer.pt", "onnx/model.json", "tf_model.h5"]
    assert model_files([*small, *rest, "pytorch_model.bin"], weights=False) == small
    assert model_files(["pytorch_model.bin", "training_args.bin"], weights=True) == ["pytorch_model.bin"]
    assert model_files(["pytorch_model.bin", "model.safetensors"], weights=True) == ["model.safetensors"]


def test_a_copy_keeps_its_executable_bit_and_nothing_that_a_trial_adds(tmp_path):
    (write("code", f="x", **{"slurm-1.out": "grows"}) / "f").chmod(0o755)
    bundle, cache = read_bundle(tmp_path / "code", "code"), cache_in(tmp_path, "me")
    shutil.rmtree("code")
    write(copy(cache, bundle, "x"), **{"autotune.json": ""})
    assert [(path.name, os.access(path, os.X_OK)) for path in Path(cache.locate(bundle, "next")).iterdir()] == [
        ("f", True)
    ]


@pytest.mark.parametrize("shards", [2, 40])
def test_a_change_to_any_shard_or_to_requirements_is_seen(shards):
    write(".", **{f"d/{n}/train.jsonl": "" for n in range(shards)}, **{"needs.txt": "a==1\nb"})
    step = {
        "kind": "pack",
        "data": "d/*/train.jsonl",
        "tokenizer": "t",
        "max_length": 8,
        "runtime_env": {"pip": "needs.txt"},
    }
    path = str(write_campaign(Path(), {"p": step}))
    before = fingerprint(load_plan(path), Inputs())
    write(".", **{"d/0/train.jsonl": "new", "needs.txt": "a==2\nb"})
    requirements, data = changes(before, fingerprint(load_plan(path), Inputs()))
    assert 'is now {"pip": ["a==2", "b"]}' in requirements
    assert data.startswith("steps.p: the content of data")


class TestResuming:
    @pytest.fixture(autouse=True)
    def _a_run(self):
        code = {"mine.py": "import a\ndef f(trial): ...", "a.py": "from b.c import d", "b/c.py": "", "other.py": ""}
        steps = {
            "mine": {"kind": "python", "function": "mine.py:f", "matrix": {"args.n": [1, 2]}},
            "news": {"kind": "seq2seq", "model": "google-t5/t5-small", "data": "news"},
        }
        path = write_campaign(write("project", **code, **{"news.source": "a", "news.target": "b"}), steps)
        run = Run(Path("results"), plan := load_plan(str(path), ["repeats=2"]))
        run.set_status("failed")
        Origin(Order(str(path), ["repeats=2"], ".", None), fingerprint(plan, Inputs()), [], {}).save(run.folder)

    def resume(self, *settings, campaign=None):
        return checked_request(campaign, list(settings), [], None, Path("results"), "latest", None)

    def test_only_what_a_function_imports_is_its_input(self):
        [source] = local_inputs(self.resume().plan.steps[0].cases[0].config)
        assert [file.name for file in Inputs().bundle(source).files] == ["a.py", "b/c.py", "mine.py"]

    def test_limits_may_change_and_the_folder_may_move(self):
        write("project", **{"other.py": "edited"})
        shutil.move("project", "moved")
        request = self.resume("repeats=2", "retries=3", "steps.mine.timeout=5", campaign="moved/campaign.yaml")
        assert len(request.to_run().trials) == 6

    @pytest.mark.parametrize(
        ("settings", "files", "message"),
        [
            (["repeats=3"], {}, "steps.mine: repeats was 2, and is now 3"),
            (["steps.mine.iterations=5"], {}, "steps.mine: iterations was 10, and is now 5"),
            (["steps.mine.args.n=1"], {}, r"steps.mine: case mine\[args.n=2\] is gone"),
            (["steps.more.kind=gemm"], {}, "step more is new"),
            (["env.A=1"], {}, 'steps.news: env was {}, and is now {"A": "1"}'),
            ([], {"b/c.py": "d = 1"}, "the content of function's file b/c.py has changed"),
            ([], {"news.target": "c"}, "steps.news: the content of data's file news.target has changed"),
        ],
    )
    def test_a_change_is_refused_by_name(self, settings, files, message):
        write("project", **files)
        with pytest.raises(InputError, match=message):
            self.resume(*settings)


@given(st.binary(max_size=60), st.lists(st.integers(0, 60), max_size=4))
def test_a_log_has_whole_lines_however_they_arrive(data, cuts):
    with tempfile.TemporaryDirectory() as folder:
        log, cuts = Log(Path(folder), "t"), sorted(cuts)
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            log.add(0, 0, (data + b".")[start:end])
            log.add(1, 0, b"other\n")
        log.flush()
        lines = [line for line in log.path.read_bytes().split(b"\n")[:-1] if line != b"[rank 1] other"]
        assert lines == [b"[rank 0] " + line for line in (data + b".").split(b"\n")]
