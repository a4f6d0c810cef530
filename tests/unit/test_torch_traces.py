import gzip
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013
from traces import event, kernel, launch, operator, saved, step

from benchloom import connect
from benchloom._core.errors import InputError
from benchloom._formats.storing import store
from benchloom._formats.torch_trace import read_traces


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def paths_of(*events):
    """Each call path's calls, host microseconds and device microseconds."""
    [trial] = read_traces([saved("trace.json", *events)]).trials
    return {
        " > ".join([*row.stack, row.name]): approx(
            (row.calls, row.host_seconds * 1e6, row.device_seconds * 1e6), abs=2e-3
        )
        for row in trial.profiles[0]
    }


def imported(query, *paths):
    store(read_traces(list(map(Path, paths))), Path("results"), {})
    return connect("results").sql(query).fetchall()


def test_own_times_are_those_of_one_mean_step():
    assert paths_of(
        operator("before", 0, 90),
        step(1, 100, 200),
        operator("aten::linear", 110, 150),
        operator("aten::addmm", 120, 140),
        step(2, 300, 400),
        operator("aten::linear", 300, 380),
    ) == {
        "(no operator or function)": (None, 40, 0),
        "aten::linear": (1, 50, 0),
        "aten::linear > aten::addmm": (0.5, 10, 0),
    }


@pytest.mark.parametrize("call", ["cudaLaunchKernel", "hipExtModuleLaunchKernel"])
def test_a_kernel_counts_once_under_its_operator_in_the_step_that_launched_it(call):
    found = paths_of(
        *(operator("aten::mm", 0, 10), launch(2, 4, 5, call), kernel("early", 25, 30, 5)),
        step(1, 20, 50),
        *(operator("aten::mm", 20, 50, 9), launch(22, 24, 6, call), kernel("late", 70, 170, 6)),
        kernel("queued before the trace", 1, 4, 2),
        kernel("unlaunched", 171, 172, **{"External id": 9}),
        event("gpu_user_annotation", "ProfilerStep#1", 70, 172, thread=7, pid=0),
    )
    assert found == {
        "aten::mm": (1, 28, 0),
        f"aten::mm > {call}": (1, 2, 0),
        "queued before the trace": (1, 0, 3),
        "aten::mm > late": (1, 0, 100),
        "aten::mm > unlaunched": (1, 0, 1),
    }


def test_the_backward_thread_takes_the_time_of_the_wait_for_it_and_other_threads_take_none():
    assert paths_of(
        step(1, 0, 100),
        event("python_function", "/home/a/venv/lib/python3.12/site-packages/torch/_tensor.py(5): backward", 0, 100),
        event("python_function", "<built-in method run_backward of Engine object at 0x7f>", 1, 99),
        operator("autograd::engine::evaluate_function: MmBackward0", 10, 70, thread=2),
        operator("aten::pin_memory", 5, 95, thread=3),
    ) == {
        "backward": (1, 40, 0),
        "backward > autograd::engine::evaluate_function: MmBackward0": (1, 60, 0),
        "aten::pin_memory": (1, 0, 0),
    }


def test_functions_have_their_file_and_line_and_a_range_outlasts_the_one_that_opens_it():
    file = saved(
        "trace.json",
        event("python_function", "nn.Module: Block_0", 0, 100),
        event("python_function", "net/block.py(12): forward", 0, 100),
        event("python_function", "torch/autograd/profiler.py(7): __enter__", 10, 20),
        event("user_annotation", "mine", 15, 60),
    )
    query = (
        "select name, file, line, in_project, calls, round(host_seconds * 1e6) from profiles where host_seconds > 1e-6"
    )
    assert sorted(imported(query, file)) == [
        ("Block.forward", "net/block.py", 12, True, 1, 50),
        ("__enter__", "torch/autograd/profiler.py", 7, False, 1, 5),
        ("mine", None, None, False, 1, 45),
    ]


def test_the_empty_step_after_a_loop_is_no_iteration():
    assert paths_of(step(0, 0, 10), operator("aten::mm", 0, 10), step(1, 10, 11)) == {"aten::mm": (1, 10, 0)}


spans = st.tuples(st.integers(0, 60), st.integers(0, 30), st.sampled_from("abc"), st.integers(1, 2))


@given(st.lists(spans, min_size=1, max_size=12), st.lists(spans, max_size=4))
def test_own_times_add_up_however_the_events_overlap(operators, kernels):
    events = [operator(name, start, start + length, thread=thread) for start, length, name, thread in operators]
    events += [kernel(name, start, start + length) for start, length, name, _ in kernels]
    [trial] = read_traces([saved("trace.json", *events)]).trials
    [rows], [[seconds]] = trial.profiles, trial.seconds
    assert sum(row.host_seconds for row in rows) == approx(seconds) == rows[0].iteration_seconds
    assert sum(row.device_seconds for row in rows) * 1e6 == approx(sum(each[1] for each in kernels))
    assert sum(row.calls or 0 for row in rows) == len(events)
    known = {(*row.stack, row.name) for row in rows}
    assert all(tuple(row.stack) in known for row in rows if row.stack)


def process(name, pid, rank=0, number=1, start=0, length=10):
    events = step(number, start, start + length, pid=pid), operator("aten::mm", start, start + length, pid=pid)
    return saved(f"side/{name}", *events, distributedInfo={"rank": rank})


def test_the_content_says_which_files_are_ranks_and_which_are_repeats():
    process("d.json", pid=1, length=10)
    process("c.json.gz", pid=2, rank=1, length=30)
    process("b.json", pid=1, start=1000, length=50)  # The same id and the same step, in a new container.
    process("a.json", pid=4, rank=1, start=1000, length=70)
    query = "select repeat, round(host_seconds * 1e6) from profiles order by repeat"
    assert imported(query, "side") == [(0, 20), (1, 60)]


def test_traces_of_one_process_are_one_repeat_and_a_copy_counts_once():
    process("a.json", pid=1)
    process("copy.json.gz", pid=1)
    process("b.json", pid=1, number=5, start=100, length=30)
    assert imported("select iterations, round(host_seconds * 1e6) from profiles", "side") == [(2, 20)]


def test_a_run_is_known_by_its_content_and_all_runs_have_one_case():
    first, again, other = (read_traces([process(*each)]) for each in [("a.json", 1), ("b.gz", 1), ("c", 1, 0, 1, 0, 9)])
    assert first.id == again.id != other.id
    store(first, Path("results"), {})
    assert imported("select count(distinct run_id), count(distinct case_id) from profiles", "side/c") == [(2, 1)]


def test_traces_of_different_jobs_are_refused():
    cards = [
        saved(f"{name}.json", kernel("k", 0, 1 + len(name)), deviceProperties=[{"name": name}])
        for name in ("H100", "MI300")
    ]
    with pytest.raises(InputError, match=r"different devices: H100\.json on H100 and MI300\.json on MI300"):
        read_traces(cards)
    with pytest.raises(InputError, match="rank 0 from 2, rank 1 from 1"):
        read_traces([process("a", 1), process("b", 2), process("c", 3, rank=1)])


WHOLE = b'{"traceEvents": [{"ph": "X", "cat": "cpu_op", "name": "op\xe9", "ts": 1, "dur": 2}], "traceName": "x"}'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (WHOLE[:50], "is cut short"),
        (WHOLE[:-5], "is cut short"),
        (gzip.compress(WHOLE)[:-6], "is cut short"),
        (b"", "is cut short"),
        (b"name,seconds\n", "is no torch trace"),
        (b"PK\x03\x04\xff", "is no torch trace"),
        (b'{"name": "cpu", "metrics": {}}', "holds no operator"),
        (b'{"traceEvents": [{"ph": "X", "cat": "v8", "name": "Compile", "ts": 1, "dur": 2}]}', "holds no operator"),
        (WHOLE.replace(b'"dur": 2', b'"dur": "2"'), "event 1 lacks"),
        (b'{"traceEvents": [3]}', "event 1 lacks"),
    ],
)
def test_a_cut_or_foreign_file_is_named(content, message):
    Path("trace.json").write_bytes(content)
    with pytest.raises(InputError, match=rf"^trace\.json.* {message}"):
        read_traces([Path("trace.json")])


def test_a_byte_order_mark_and_a_name_that_is_not_utf8_are_read():
    Path("trace.json").write_bytes(b"\xef\xbb\xbf" + WHOLE)
    assert imported("select name from profiles where calls = 1", "trace.json") == [("op\ufffd",)]


@pytest.mark.parametrize(
    ("name", "device", "kernels", "microseconds"),
    [
        ("bert-small-h100", "NVIDIA H100 80GB HBM3", 60, 307.2),
        ("bert-small-mi300", "AMD Instinct MI300X VF", 60, 388.3),
        ("qwen1.5-0.5b-h100", "NVIDIA H100 80GB HBM3", 1465, 45432.7),
    ],
)
def test_the_kernels_of_real_traces_add_up(real_data, name, device, kernels, microseconds):
    query = """
        select any_value(device_name), sum(calls), round(sum(device_seconds) * 1e6, 1),
            bool_and(stack[-1] like 'aten::%')
        from call_paths inner join ranks using (trial_id)
        where category = 'kernel'
    """
    file = real_data / "profiles" / f"{name}.json.gz"
    assert imported(query, file) == [(device, kernels, microseconds, True)]
