"""The parsers, on made-up outputs and on real ones, and `import --from`."""

import json
from pathlib import Path

import pytest
from commands import query
from fleets import command

from benchloom._core.errors import (
    InputError,
    ProgramError,
    TrialsFailedError,
    UnreadableError,
    UnsupportedError,
    WrongResultError,
)
from benchloom._core.rows import Flag, Metric
from benchloom.tasks.programs.parsers import find_parser, metrics_of, parse

NAMES = ["nccl-tests", "nvbandwidth", "perftest", "fio", "iperf3", "dcgmi", "gpu-burn", "stream", "hpl"]
PARSERS = {name: find_parser(name) for name in NAMES}

NCCL = """# Collective test starting: all_reduce_perf
#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong
      8      2  float   sum    -1  20.0   0.00   0.00      0  21.0   0.00   0.00      0
1048576 262144  float   sum    -1  52.4  20.00  35.00      0  50.0  21.00  36.75      0
# Out of bounds values : 0 OK
# Avg bus bandwidth    : 17.9
"""
NVBANDWIDTH = """Running device_to_device_memcpy_read_ce.
memcpy CE GPU(row) -> GPU(column) bandwidth (GB/s)
      0      1
0   N/A  250.5
1  90.0    N/A

SUM device_to_device_memcpy_read_ce 340.5
"""
PERFTEST = """ #bytes  #iterations  BW peak[Gb/sec]  BW average[Gb/sec]  MsgRate[Mpps]
 65536   5000   0.00   392.00   0.747
"""
LATENCY = """ #bytes #iterations t_min[usec] t_max[usec] t_typical[usec] t_avg[usec] t_stdev[usec] \
99% percentile[usec]   99.9% percentile[usec]
 2 1000 1.5 9.0 1.6 1.7 0.1 2.0 9.0
"""
BURN = """50.0%  proc'd: 10 (900 Gflop/s) - 0 (0 Gflop/s)   errors: 0 - 0   temps: 71 C - -- \r\
100.0%  proc'd: 20 (1000 Gflop/s) - 20 (1100 Gflop/s)   errors: 0 - 0   temps: 65 C - --
Tested 2 GPUs:
\tGPU 0: OK
\tGPU 1: OK
"""
STREAM = """Function    Best Rate MB/s  Avg time  Min time  Max time
Copy:   1000.0 0.1 0.1 0.1
Scale:  2000.0 0.1 0.1 0.1
Add:    3000.0 0.1 0.1 0.1
Triad:  4000.0 0.1 0.1 0.1
Solution Validates: avg error less than 1.000000e-13 on all three arrays
"""
HPL = """Column=000000384 Fraction= 0.1% Gflops=9.999e+03
T/V    N    NB     P     Q   Time   Gflops
WR11C2R4  1000   64   1   2   0.5   1.2500e+02
||Ax-b||_oo/(eps*(||A||_oo*||x||_oo+||b||_oo)*N)=   4.1e-03 ...... PASSED
"""


def fio(*jobs):
    read = {"io_bytes": 9, "bw_bytes": 4096, "iops": 1, "clat_ns": {"mean": 1000, "percentile": {"99.000000": 5000}}}
    return "note: a warning\n" + json.dumps(
        {"jobs": [{"jobname": "j", "error": 0, "read": read} | job for job in jobs]}
    )


def iperf3(**rates):
    return json.dumps({"end": {key: {"bits_per_second": rate} for key, rate in rates.items()}})


def dcgmi(*results, **more):
    test = {"name": "memory", "results": list(results), "test_summary": {"status": "Pass"}}
    return json.dumps({"DCGM Diagnostic": {"test_categories": [{"tests": [test]}], **more}})


def figures(name, text):
    found = {(row.series, row.name): row.value for row in parse(PARSERS[name], text) if isinstance(row, Metric)}
    assert {metric for _, metric in found} <= set(metrics_of(PARSERS[name]))
    return found


PASS = {"entity_group": "GPU", "entity_id": 0, "status": "Pass"}
SKIP = PASS | {"entity_id": 3, "status": "Skip", "info": ["ECC is off"]}
BUS, RATE, FLOPS = "bus_bytes_per_second", "bytes_per_second", "flops_per_second"
LOG = "node-1:77:77 [0] NCCL INFO Connected all rings\n"
SOUND = [
    ("nccl-tests", NCCL, {("1048576", BUS): 35e9, ("8", "mean_seconds"): 20e-6}),
    ("nccl-tests", NCCL.replace("   sum", "      "), {("1048576", BUS): 35e9}),
    (
        "nccl-tests",
        NCCL.replace("-1  52.4", f"-1{LOG}  52.4").replace("\n   ", f"\n{LOG}   "),
        {("1048576", BUS): 35e9},
    ),
    ("nccl-tests", NCCL.replace("   0\n", "   0  2026-01-02 03:04:05\n"), {("1048576", BUS): 35e9}),
    ("nccl-tests", NCCL.replace("#wrong", "#wrong i_min").replace("      0", " 0 7.0"), {("1048576", BUS): 35e9}),
    ("nccl-tests", "".join(f"[1,0]<stdout>:{line}\n" for line in NCCL.splitlines()), {("1048576", BUS): 35e9}),
    ("nccl-tests", NCCL.replace("\n1048", f"\n[2026-01-02 03:04:05] {LOG}1048"), {("1048576", BUS): 35e9}),
    (
        "nvbandwidth",
        "Running all_to_one_ce.\nmemcpy CE GPU(row) <- GPU(column) (GB/s)\n 0 1\n0 4 5\n\nSUM all_to_one_ce 9\n",
        {("all_to_one_ce", RATE): 4e9},
    ),
    ("nvbandwidth", NVBANDWIDTH, {("device_to_device_memcpy_read_ce", RATE): 90e9}),
    ("perftest", PERFTEST, {("65536", RATE): 49e9}),
    ("perftest", PERFTEST.replace("Gb/", "MiB/"), {("65536", RATE): 392 * 2**20}),
    ("perftest", LATENCY, {("2", "median_seconds"): 1.6e-6, ("2", "p99_seconds"): 2e-6}),
    (
        "fio",
        fio({}, {}, {"groupid": 1}),
        {("j/read", RATE): 8192, ("j/read", "p99_seconds"): 5e-6, ("j-1/read", "iops"): 1},
    ),
    ("iperf3", iperf3(sum_received=80, sum_received_bidir_reverse=16), {("", RATE): 2, ("forward", RATE): 10}),
    (
        "iperf3",
        '{"event":"start","data":{}}\n{"event":"end","data":{"sum_received":{"bits_per_second":8}}}',
        {("", RATE): 1},
    ),
    ("dcgmi", dcgmi(PASS), {("", "tests_passed"): 1}),
    ("gpu-burn", BURN, {("gpu/1", FLOPS): 1.1e12, ("gpu/0", "temperature_celsius"): 71}),
    ("stream", STREAM, {("copy", RATE): 1e9, ("triad", RATE): 4e9}),
    ("hpl", HPL, {("WR11C2R4/1000/64/1x2", FLOPS): 125e9}),
]


@pytest.mark.parametrize(("name", "text", "expected"), SOUND)
def test_figures_are_in_base_units(name, text, expected):
    found = figures(name, text)
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    for line_end in ("\r\n", "\r", "\x1b[0m\n\x1b[1;32m"):
        assert figures(name, text.replace("\n", line_end)) == found


@pytest.mark.parametrize(
    ("name", "text", "error", "cause"),
    [
        *((name, "Segmentation fault\n", UnreadableError, "output") for name in NAMES),
        ("nccl-tests", NCCL.replace("36.75      0", "36.75      3"), WrongResultError, "3 wrong value.* 1048576"),
        ("nccl-tests", NCCL.replace("0 OK", "2 FAILED"), WrongResultError, "2 value"),
        ("nccl-tests", NCCL.partition("# Out")[0], UnreadableError, "cut short"),
        ("nccl-tests", NCCL.replace("35.00", "35,00"), UnreadableError, "looks like a result.*35,00"),
        ("nccl-tests", NCCL.replace("1048576", "1O48576"), UnreadableError, "looks like a result"),
        ("nccl-tests", NCCL.replace("36.75      0", "36.75"), UnreadableError, "looks like a result"),
        ("nccl-tests", NCCL * 2, UnreadableError, "several runs"),
        ("nccl-tests", NCCL + "a: Test NCCL failure common.cu:1 'unhandled'", ProgramError, "unhandled"),
        ("nvbandwidth", NVBANDWIDTH.replace("90.0", "9x.0"), UnreadableError, "9x.0"),
        ("nvbandwidth", NVBANDWIDTH.partition("1  90")[0], UnreadableError, "cut short"),
        (
            "nvbandwidth",
            '{"nvbandwidth": {"testcases": [{"name": "a", "status": "Waived"}]}}',
            UnreadableError,
            "waived",
        ),
        ("nvbandwidth", '{"nvbandwidth": {"error": "no device"}}', ProgramError, "no device"),
        ("perftest", PERFTEST.replace("392.00", "0.00"), ProgramError, "no data"),
        ("perftest", PERFTEST.replace("392.00", ""), UnreadableError, "looks like a result"),
        ("perftest", PERFTEST + " Completion with error at client", ProgramError, "Completion with error"),
        ("fio", fio({"error": 28}), ProgramError, "error 28"),
        ("fio", fio({"error": "28"}), ProgramError, "error 28"),
        ("fio", fio({"read": {}}), ProgramError, "no data"),
        ("fio", fio({"read": {"io_bytes": "0"}}), ProgramError, "no data"),
        ("fio", fio({})[:-9], UnreadableError, "cut short"),
        ("iperf3", '{"end": {}, "error": "refused"}', ProgramError, "refused"),
        ("iperf3", iperf3(sum_received=0), ProgramError, "no data"),
        ("dcgmi", dcgmi(PASS, SKIP), UnsupportedError, r"memory on GPU 3: skip \(ECC is off\)"),
        ("dcgmi", dcgmi(SKIP, PASS | {"status": "Fail"}), ProgramError, "GPU 0: fail; memory on GPU 3: skip"),
        ("dcgmi", dcgmi(SKIP).replace("Pass", "Fail"), ProgramError, "memory: fail"),
        ("dcgmi", dcgmi(PASS | {"warnings": [{"warning": "XID 79"}]}), ProgramError, "XID 79"),
        ("dcgmi", dcgmi(PASS, runtime_error="no engine"), ProgramError, "no engine"),
        ("gpu-burn", BURN.replace("1: OK", "1: FAULTY"), WrongResultError, "GPU 1 FAULTY"),
        (
            "gpu-burn",
            BURN.replace("0 - 0   temps: 71", "0 - -5  (WARNING!)  temps: 71"),
            WrongResultError,
            "-5 .* GPU 1",
        ),
        ("gpu-burn", BURN.replace("0 - 0   temps: 65", "0  (DIED!)- 0   temps: 65"), ProgramError, "died on GPU 0"),
        ("gpu-burn", BURN.replace("20 (1100", "0 (0"), ProgramError, "GPU 1 did no work"),
        ("gpu-burn", BURN.replace("\tGPU 1: OK", ""), UnreadableError, "closing list"),
        ("stream", STREAM.replace("Solution Validates", "Failed Validation on a[]"), WrongResultError, "Failed Valid"),
        ("stream", STREAM.replace("4000.0", "inf"), UnreadableError, "Triad: inf"),
        ("hpl", HPL.replace("PASSED", "FAILED"), WrongResultError, "FAILED"),
        ("hpl", HPL.partition("||")[0], UnreadableError, "no check"),
        ("hpl", HPL + "1 tests skipped because of illegal input values.", ProgramError, "1 tests skipped"),
    ],
)
def test_an_output_that_is_not_sound_fails_with_its_cause(name, text, error, cause):
    with pytest.raises(error, match=cause) as caught:
        parse(PARSERS[name], text)
    assert caught.type is error


def test_nccl_judges_small_sizes_by_time_and_flags_values_that_were_not_checked():
    rows = parse(PARSERS["nccl-tests"], NCCL.replace("      0", "    N/A"))
    assert [(row.series, row.name) for row in rows[:-1] if row.role == "speed"] == [("8", "mean_seconds")]
    assert rows[-1] == Flag("unchecked")


@pytest.mark.parametrize(
    ("name", "file", "key", "value"),
    [
        ("nccl-tests", "nccl-allreduce-old.log", ("8589934592", BUS), 235.26e9),
        ("nccl-tests", "nccl-allgather-old.log", ("8589934592", BUS), 223.39e9),
        ("nccl-tests", "nccl-two-nodes.log", ("1073741824", "mean_seconds"), 0.011013),
        ("nvbandwidth", "nvbandwidth-readme.log", ("device_to_device_memcpy_write_ce", RATE), 274.89e9),
        ("nvbandwidth", "nvbandwidth-v0.6.log", ("host_to_device_memcpy_ce", RATE), 269.33e9),
        ("nvbandwidth", "nvbandwidth-v0.5.json", ("host_device_latency_sm", "mean_seconds"), 649.879e-9),
        ("nvbandwidth", "nvbandwidth-v0.5-noisy.txt", ("host_to_device_memcpy_ce", RATE), 12.3964e9),
        ("perftest", "ib_write_bw-8M.log", ("8388608", RATE), 24056.72 * 2**20),
        ("fio", "fio-3.16.json", ("rand_read_write/read", "p99_seconds"), 0.002244608),
        ("fio", "fio-2.1.4.json", ("sequential_write/write", RATE), 68118 * 1024),
        ("fio", "fio-2.1.4.json", ("sequential_write/write", "p99_seconds"), 0.823296),
        ("iperf3", "iperf3-3.12-tcp.json", ("", RATE), 400500963.11757135 / 8),
        ("iperf3", "iperf3-3.12-udp.json", ("", "jitter_seconds"), 0.00037208837),
        ("gpu-burn", "gpu-burn-8xA100.log", ("gpu/4", FLOPS), 16890e9),
        ("stream", "stream-zen.log", ("triad", RATE), 363208.7e6),
        ("stream", "hpcc-hpl-2.0-and-stream.log", ("triad", RATE), 5.9062e9),
        ("hpl", "hpl-2.3.log", ("WR0XR8C48/384000/384/1x2", FLOPS), 8126.1e9),
        ("hpl", "hpcc-hpl-2.0-and-stream.log", ("WR11C2R4/39552/192/2x2", FLOPS), 33.18e9),
    ],
)
def test_real_outputs(real_data, name, file, key, value):
    assert figures(name, (real_data / "programs" / file).read_text())[key] == pytest.approx(value)


@pytest.mark.parametrize(
    ("name", "file", "cause"),
    [
        ("nccl-tests", "nccl-mpirun-failure.log", "no table"),
        ("iperf3", "iperf3-3.12-refused.json", "Connection refused"),
        ("dcgmi", "dcgmi-old-level1-fail.json", "Persistence Mode: fail; Environment Variables: warn"),
        ("dcgmi", "dcgmi-old-per-gpu.json", r"did not pass: \w+ on GPU \d: fail"),
        ("dcgmi", "dcgmi-4.schema.json", "no test"),
    ],
)
def test_real_failures(real_data, name, file, cause):
    with pytest.raises(ProgramError, match=cause):
        figures(name, (real_data / "programs" / file).read_text())


def test_a_log_is_imported_once_however_it_was_saved():
    Path("a.log").write_text(NCCL)
    Path("b.log").write_bytes(NCCL.replace("\n", "\r\n").encode("utf-8-sig"))
    for file in ("a.log", "b.log"):
        assert command("import", file, "--from", "nccl-tests").exit_code == 0
    found = query("results", f"select step, value from summary where series = '1048576' and metric = '{BUS}'")
    assert found == [("nccl-tests", 35e9)]
    assert command("report").exit_code == 0


def test_a_log_of_a_failure_is_a_failed_trial_and_one_that_cannot_be_read_is_refused():
    Path("a.log").write_text(BURN.replace("1: OK", "1: FAULTY"))
    for parser, cause in (
        ("hpl", "a.log cannot be read as the output of hpl"),
        ("gpu_burn", "Did you mean 'gpu-burn'"),
    ):
        with pytest.raises(InputError, match=cause):
            command("import", "a.log", "--from", parser)
    with pytest.raises(InputError, match="name its parser"):
        command("import", "a.log")
    with pytest.raises(TrialsFailedError, match="FAULTY"):
        command("import", "a.log", "--from", "gpu-burn")
    assert query("results", "select status, error like '%FAULTY%' from trials") == [("failed", True)]
