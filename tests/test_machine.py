"""System info and telemetry. With no GPU here, the answers of NVML's functions are made up."""

import json
from collections import defaultdict
from types import SimpleNamespace

import pynvml
import pytest
from commands import benchloom

from benchloom.tasks.machine import info, nvml
from benchloom.tasks.machine.telemetry import watched
from benchloom.tasks.rows import Flag, Iteration


@pytest.fixture
def driver(monkeypatch):
    """Sets what the driver answers. Every function that is not set fails, as it does with no driver."""
    monkeypatch.setattr(nvml, "library", lambda: pynvml)

    def answer(**values):
        for name, value in values.items():
            monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", value if callable(value) else lambda *_, v=value: v)

    answer(HandleByUUID="gpu")
    return answer


def watch(rows, uuid=None):
    records = defaultdict(list)
    flags = [row for row in watched(rows, lambda topic, row: records[topic].append(row), uuid) if isinstance(row, Flag)]
    return records["telemetry"], {flag.name for flag in flags} | {row["name"] for row in records["flag"]}


def test_info_needs_no_tool_and_holds_no_secret():
    result = benchloom("info", env={"PATH": "", "HF_TOKEN": "hunter2", "NCCL_SECRET": "hunter2"})
    found = json.loads(result.stdout)
    assert found.keys() >= {"system", "cpu", "memory", "storage", "network", "accelerators", "packages", "libraries"}
    assert (found["git_commit"], "model" in found["cpu"], "hunter2" in result.stdout) == (None, False, False)
    assert found["cpu"]["usable_threads"] >= 1
    assert "numpy" in found["libraries"]


def test_a_gpu_that_does_not_answer_keeps_its_place(driver):
    driver(Count=3, HandleByIndex=lambda index: {0: "a", 2: "c"}[index], UUID=lambda gpu: f"GPU-{gpu}")
    gpus = info.system_info()["accelerators"]["gpus"]
    assert gpus == [{"index": 0, "uuid": "GPU-a"}, {"index": 1}, {"index": 2, "uuid": "GPU-c"}]


def test_samples_are_in_base_units_and_energy_counts_from_the_start(driver):
    millijoules = iter(range(5000, 10**6, 2000))
    driver(
        UtilizationRates=SimpleNamespace(gpu=97),
        ClockInfo=1755,
        PowerUsage=650_500,
        Temperature=71,
        TotalEnergyConsumption=lambda _: next(millijoules),
        CurrentClocksThrottleReasons=pynvml.nvmlClocksEventReasonSwPowerCap,
        ComputeRunningProcesses=["ours"],
        TotalEccErrors=lambda _, kind, __: 3 * (kind == pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED),
    )
    [first, last], flags = watch([Iteration(1, series="a")], "GPU-a")
    expected = {"gpu_utilization": 0.97, "sm_clock_hz": 1.755e9, "power_watts": 650.5, "temperature_celsius": 71}
    assert first.items() >= (expected | {"series": "a", "ecc_corrected": 3, "throttle_reasons": ["power-cap"]}).items()
    assert (first["energy_joules"], last["energy_joules"], flags) == (2, 4, {"power-capped"})
    assert first["process_memory_bytes"] > 0


@pytest.mark.parametrize(
    ("answers", "flags"),
    [
        ({"CurrentClocksThrottleReasons": pynvml.nvmlClocksEventReasonGpuIdle}, set()),
        ({"CurrentClocksThrottleReasons": pynvml.nvmlClocksEventReasonSwThermalSlowdown}, {"throttled"}),
        ({"CurrentClocksThrottleReasons": pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown}, {"throttled"}),
        ({"CurrentClocksThrottleReasons": lambda _, bits=iter([0, 8, 0]): next(bits)}, set()),  # noqa: B008
        ({"CurrentClocksThrottleReasons": pynvml.nvmlClocksEventReasonHwSlowdown}, {"throttled"}),
        ({"ComputeRunningProcesses": ["ours", "theirs"]}, {"shared-gpu"}),
        ({"TotalEccErrors": 1}, {"ecc-errors"}),
    ],
)
def test_what_spoils_a_figure_is_flagged(driver, answers, flags):
    driver(**answers)
    assert watch([Iteration(1)], "GPU-a")[1] == flags


@pytest.mark.parametrize(
    ("rows", "drifted"),
    [
        ([Iteration(1 + n / 200) for n in range(30)], True),
        ([Iteration(1 + n / 2000) for n in range(30)], False),
        ([Iteration(50 if n > 27 else 1) for n in range(30)], False),
        ([Iteration(9, warmup=True)] * 10 + [Iteration(1)] * 20, False),
        ([Iteration(1 + n, tokens=n) for n in range(30)], False),
    ],
)
def test_drift_is_a_lasting_change_in_the_time_for_equal_work(rows, drifted):
    assert watch(rows)[1] == ({"drifted"} if drifted else set())
