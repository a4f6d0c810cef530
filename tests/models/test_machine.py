"""System info and telemetry. With no GPU here, the answers of NVML's functions are made up."""

import json
from collections import defaultdict
from types import SimpleNamespace

import pynvml
import pytest
import torch
from commands import benchloom

from benchloom._core.pace import Turns, paused
from benchloom._core.rows import Flag, Iteration
from benchloom.tasks.hardware import info, nvml
from benchloom.tasks.hardware.device import describe
from benchloom.tasks.worker.telemetry import watched


@pytest.fixture
def driver(monkeypatch):
    """Sets what the driver answers. Every function that is not set fails, as it does with no driver."""
    monkeypatch.setattr(nvml, "library", lambda: pynvml)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", None)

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
    assert found["git_commit"] is None
    assert "model" not in found["cpu"]
    assert "hunter2" not in result.stdout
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
        TemperatureV=71,
        TotalEnergyConsumption=lambda _: next(millijoules),
        CurrentClocksEventReasons=pynvml.nvmlClocksEventReasonSwPowerCap,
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
        ({"CurrentClocksEventReasons": pynvml.nvmlClocksEventReasonGpuIdle}, set()),
        ({"CurrentClocksEventReasons": pynvml.nvmlClocksEventReasonSwThermalSlowdown}, {"throttled"}),
        ({"CurrentClocksEventReasons": pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown}, {"throttled"}),
        ({"CurrentClocksEventReasons": lambda _, bits=iter([0, 8, 0]): next(bits)}, set()),  # noqa: B008
        ({"CurrentClocksEventReasons": pynvml.nvmlClocksEventReasonHwSlowdown}, {"throttled"}),
        ({"ComputeRunningProcesses": ["ours", "theirs"]}, {"shared-gpu"}),
        ({"TotalEccErrors": 1}, {"ecc-errors"}),
    ],
)
def test_what_spoils_a_figure_is_flagged(driver, answers, flags):
    driver(**answers)
    assert watch([Iteration(1)], "GPU-a")[1] == flags


def test_the_calls_marked_for_removal_serve_only_a_driver_that_lacks_their_successors(driver):
    driver(Temperature=50, CurrentClocksThrottleReasons=0x01)
    assert nvml.sensors("GPU-a")() == {"temperature_celsius": 50, "throttle_reasons": ["idle"]}
    driver(TemperatureV=60, CurrentClocksEventReasons=0)
    assert nvml.sensors("GPU-a")() == {"temperature_celsius": 60, "throttle_reasons": []}


def test_every_reason_is_kept_even_one_that_has_no_name_yet(driver):
    driver(CurrentClocksEventReasons=pynvml.nvmlClocksThrottleReasonAll | 0x8000)
    reasons = nvml.sensors("GPU-a")()["throttle_reasons"]
    assert (len(reasons), reasons[-4:]) == (12, ["display-clock", "board-limit", "reliability", "0x8000"])


def test_the_drivers_own_reserve_is_not_counted_as_used(driver):
    driver(MemoryInfo=lambda _, version=None: SimpleNamespace(used=3 if version == pynvml.nvmlMemory_v2 else 500))
    assert nvml.sensors("GPU-a")()["gpu_memory_bytes"] == 3


class TestAMigSlice:
    @pytest.fixture(autouse=True)
    def _a_card_with_two(self, driver, monkeypatch):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        driver(
            Count=1,
            HandleByIndex="GPU-a",
            HandleByUUID=lambda uuid: {name: name for name in ("GPU-a", "MIG-b", "MIG-c")}[uuid],
            UUID=str,
            MaxMigDeviceCount=7,
            MigDeviceHandleByIndex=lambda _, number: {0: "MIG-b", 4: "MIG-c"}[number],
            DeviceHandleFromMigDeviceHandle=lambda handle: {"MIG-b": "GPU-a"}[handle],
            TemperatureV=lambda handle, _: {"GPU-a": 70}[handle],
            ComputeRunningProcesses=lambda handle: ["ours"] if handle == "MIG-b" else ["ours", "theirs"],
        )

    @pytest.mark.parametrize(
        ("torch_says", "chosen", "uuid"), [("b", "0", "MIG-b"), ("a", "MIG-b", "MIG-b"), ("a", "0", "GPU-a")]
    )
    def test_it_gets_nvmls_name(self, monkeypatch, torch_says, chosen, uuid):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(name="", uuid=torch_says))
        assert describe(torch.device("cuda", 0))["device_uuid"] == uuid

    def test_it_has_its_own_processes_and_its_cards_temperature(self):
        [sample, _], flags = watch([Iteration(1)], "MIG-b")
        assert (sample["gpu_processes"], sample["temperature_celsius"], flags) == (1, 70, set())

    def test_its_card_lists_it(self):
        assert nvml.accelerators()["gpus"] == [{"index": 0, "uuid": "GPU-a", "mig_slices": ["MIG-b", "MIG-c"]}]


@pytest.mark.parametrize(("uuid", "flags"), [("GPU-of-amd", {"no-telemetry"}), (None, set())])
def test_a_gpu_with_no_telemetry_is_flagged_and_a_cpu_is_not(monkeypatch, uuid, flags):
    monkeypatch.setattr(nvml, "library", lambda: None)
    assert watch([Iteration(1)], uuid)[1] == flags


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


def test_in_lockstep_a_gpus_shared_readings_are_left_out_and_the_other_side_is_no_stranger(driver):
    driver(Temperature=60, PowerUsage=300_000, TotalEnergyConsumption=5, ComputeRunningProcesses=[1, 2])
    turns, records = Turns(), defaultdict(list)
    turns.size = 2

    def rows():
        with paused(turns.pauses):
            pass
        yield Iteration(1)

    list(watched(rows(), lambda topic, row: records[topic].append(row), "uuid", turns=turns))
    assert [row["gpu_processes"] for row in records["telemetry"]] == [2, 2]
    assert not any(row.keys() & {"power_watts", "energy_joules"} for row in records["telemetry"])
    assert records["flag"] == []
