"""A program's result is whole, single, and of the test that was meant, however its log was collected."""

import json
import random
from pathlib import Path

import pytest
from commands import query
from fleets import command
from outputs import (
    HOST,
    HPCC,
    PEERS,
    STREAM,
    WHOLE,
    burn,
    fio,
    fio_job,
    hpl,
    links,
    matrix,
    nccl,
    nvbandwidth,
    nvbandwidth_json,
    perftest,
    perftest_table,
)

from benchloom._core.errors import ProgramError, TrialsFailedError, UnreadableError, UnsupportedError
from benchloom._core.rows import Flag, Metric
from benchloom.tasks.programs.parsers import find_parser, parse
from benchloom.tasks.programs.prefixes import without_prefixes

PREFIXES = [
    "[pod/burn-7d9f/main] 2026-01-02T03:04:{n:02}.123456789Z ",
    "2026-01-02T03:04:{n:02}.123456789+01:00 stdout F ",
    "bench-1  | ",
    "\x1b[36mbench_1  |\x1b[0m 2026-01-02T03:04:{n:02}.1Z ",
    " 0: ",
    "[1,0]<stdout>:",
    "[prterun-a-77@1,0]<stdout>: ",
    "Fri Jan  2 03:04:{n:02} 2026[1,0]<stdout>:",
    "[0] ",
    "\x1b[2m\x1b[36m(head, rank=0, pid=41)\x1b[0m [1,0]<stdout>:",
    "(Actor pid=41, ip=10.0.0.1) ",
    "2026-01-02T03:04:{n:02}.1234567Z ",
    "test (ubuntu)\tRun it\t2026-01-02T03:04:{n:02}.1234567Z ",
    "Jan 02 03:04:{n:02} node-a bench[77]: ",
    "2026-01-02T03:04:{n:02}+0000 node-a bench[77]: 0: ",
    "[03:04:{n:02}] ",
    "03:04:{n:02} ",
    "#12 3.{n:03} ",
    "\x1b_bk;t=17673230{n:02}000\x07",
    "2026-01-02 03:04:{n:02},123 INFO ",
    "node-07: ",
    "[03:04:{n:02}] INFO - ",
]
RATE = "bytes_per_second"


def rows(name, text, **held):
    return parse(find_parser(name.split()[0]), text, **held)


def figures(name, text):
    return {(row.series, row.name): row.value for row in rows(name, text) if isinstance(row, Metric)}


def flags(name, text):
    return {row.name for row in rows(name, text) if isinstance(row, Flag)}


def prefixed(text, prefix):
    return "".join(f"{prefix.format(n=n % 60)}{line}\n" for n, line in enumerate(text.removesuffix("\n").split("\n")))


@pytest.mark.parametrize("name", WHOLE)
def test_a_collectors_prefixes_change_nothing(name):
    assert flags(name, WHOLE[name]) == set()
    for prefix in PREFIXES[:-3] if name == "iperf3 stream" else PREFIXES:  # Two lines cannot show an unknown prefix.
        assert rows(name, prefixed(WHOLE[name], prefix)) == rows(name, WHOLE[name]), prefix


def test_a_tag_inside_a_row_and_a_launchers_own_lines_change_nothing():
    text = prefixed(nccl("a", "b").replace("-1  ", "-1[1,0]<stdout>:  "), PREFIXES[9])
    assert rows("nccl-tests", f"Job submitted\n{text}Job finished\n") == rows("nccl-tests", nccl("a", "b"))


def test_an_unknown_program_keeps_the_times_and_labels_that_may_be_its_own():
    text = "2026-01-02 03:04:05 loss=1\n0: 12\n"
    assert without_prefixes(prefixed(text, PREFIXES[9]), thorough=False) == text


@pytest.mark.parametrize("name", WHOLE)
def test_no_cut_gives_another_result(name):
    text, whole = WHOLE[name], rows(name, WHOLE[name])
    for end in range(len(text)):
        try:
            found = rows(name, text[:end])
        except UnreadableError:
            continue
        assert (found, "\n" in text[end:].rstrip()) == (whole, False), text[:end]


@pytest.mark.parametrize("start", ["Running host", "SUM", "Running two_way"])
def test_a_log_of_nvbandwidth_that_has_lost_its_start_never_passes(start):
    text = WHOLE["nvbandwidth"]
    with pytest.raises(UnreadableError, match="lacks its start"):
        rows("nvbandwidth", text[text.index(start) :])


@pytest.mark.parametrize("name", WHOLE)
def test_two_outputs_never_pass_even_if_one_is_cut_or_their_lines_are_mixed(name):
    text, chance = WHOLE[name], random.Random(0)
    lines = text.split("\n")
    mixed = "".join(f"0: {line}\n1: {line}\n" for line in lines)
    parts = ["\n".join(lines[: chance.randrange(2, len(lines))]) + "\n" for _ in range(20)]
    for both in (text + text, mixed, *(text + part for part in parts), *(part + text for part in parts)):
        with pytest.raises(UnreadableError):
            rows(name, both)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("nccl-tests", nccl("a", "b") + "srun: error: b: task 1: Killed\n", "launcher failed.*task 1"),
        ("hpl", "mpirun noticed that process rank 3 exited on signal 9\n", "launcher failed"),
        ("nvbandwidth", "Running a.\nASSERT in expression x == 0 in f() : a.cpp:1\n", "ASSERT"),
        ("nvbandwidth", "[cudaErrorNoDevice] none in expression cudaFree(0) in f()\n", "cudaErrorNoDevice"),
        ("perftest", " Unable to find the Infiniband/RoCE device\n", "Unable to find"),
        ("fio", "fio: failed to create dir (/x): 13\n", "failed to create"),
        ("fio", "fio: terminating on signal 2\n" + WHOLE["fio"], "signal 2"),
        ("fio", "fio: failed to connect to b:8765\n" + WHOLE["fio"], "connect to b"),
        ("iperf3", "iperf3: error - unable to connect to server\n", "unable to connect"),
        ("dcgmi", "Error: unable to establish a connection to the specified host\n", "establish"),
        ("gpu-burn", "Couldn't init a GPU test: out of memory\n", "out of memory"),
        ("stream", STREAM.replace("counted = 16", "counted = 1"), "16 threads, but 1 ran"),
        ("hpl", "HPL ERROR from process # 0, on line 4:\n>>> Need at least 4 processes <<<\n", "at least 4"),
        ("gpu-burn", burn(range(1, 21), [min(n, 16) for n in range(1, 21)]), "GPU 1 stopped at 80%"),
        ("gpu-burn", burn([min(n, 90) for n in range(1, 101)]), "GPU 0 stopped at 90%"),
        ("gpu-burn", burn(range(1, 21), [1] * 20), "GPU 1 stopped at 5%"),
        ("gpu-burn", burn([*range(1, 6), *[5] * 10, *range(6, 11)]), "GPU 0 stood still from 25% to 80%"),
        ("nvbandwidth", nvbandwidth_json(PEERS.format(""), links(4, lambda *pair: 2 not in pair)), "6 link.*GPU 2\\."),
        ("nvbandwidth", nvbandwidth_json(PEERS.format(""), links(8, lambda *pair: pair != (1, 5))), "GPU 1, 5"),
        ("nvbandwidth", nvbandwidth(peer=matrix(PEERS.format(""), links(2, rate="0.00"))), "measured nothing"),
        ("nvbandwidth", nvbandwidth_json(HOST, [["55", "N/A"]]), "nothing in row 0, column 1"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_a_fault_is_a_failure_and_not_an_unreadable_output(name, text, cause):
    with pytest.raises(ProgramError, match=cause) as caught:
        rows(name, prefixed(text, PREFIXES[0]))
    assert caught.type is ProgramError


def test_sound_gpus_of_any_speed_are_never_called_stopped():
    chance = random.Random(0)
    for _ in range(300):
        seconds = chance.choice([10, 30, 120])
        batches = [chance.uniform(0.3, seconds / 4) for _ in range(2)]
        start = chance.uniform(0, seconds / 3)
        # The reading of a whole second counts what ended before the next one.
        counts = [[int(max(0, now + 1 - start) / batch) for now in range(1, seconds + 1)] for batch in batches]
        assert figures("gpu-burn", burn(*counts))["gpu/1", "flops_per_second"] == 900e9


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("fio", WHOLE["fio"], {("disk/read", RATE): 1000, ("disk/read", "iops"): 10}),
        (
            "fio",
            fio(fio_job(600, 1000), fio_job(600, 2000), fio_job(1200, 2000, "All clients"), key="client_stats"),
            {("disk/read", RATE): 600, ("disk/read", "iops"): 6},
        ),
        (
            "perftest",
            perftest(80) + f"\n Local results: \n{perftest_table(50)}\n Remote results: \n{perftest_table(30)}",
            {("1024", RATE): 10e9, ("1024", "messages_per_second"): 125e3},
        ),
        (
            "perftest",
            perftest(80) + perftest(80, local=2, remote=1),
            {("1024", RATE): 10e9, ("1024", "messages_per_second"): 125e3},
        ),
        (
            "nvbandwidth",
            nvbandwidth_json(PEERS.format("Total "), links(2, rate="40") + links(2, rate="50") + links(2, rate="90")),
            {("peer", RATE): 90e9, ("peer", "links"): 2, ("peer", "missing_links"): 0},
        ),
        (
            "nvbandwidth",
            nvbandwidth_json(PEERS.format(""), links(4, lambda one, other: one // 2 == other // 2)),
            {("peer", RATE): 250.25e9, ("peer", "links"): 4, ("peer", "missing_links"): 8},
        ),
        (
            "nvbandwidth",
            nvbandwidth(bisect="Bisect benchmarking, write CE BW\n   0\n0->1  70.5\n1->0  40.5\n\nSUM bisect 111\n"),
            {("bisect", RATE): 40.5e9},
        ),
        ("hpl", hpl(100, 300), {("WR11C2R4/1000/64/1x2", "flops_per_second"): 150e9}),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_a_figure_is_the_programs_own_total(name, text, expected):
    assert figures(name, text) == pytest.approx(expected)


def test_the_slowest_process_of_hpcc_has_a_figure():
    assert figures("stream", HPCC)["triad", "slowest_bytes_per_second"] == 1.25e9


@pytest.mark.parametrize(
    ("name", "text", "flag"),
    [
        ("stream", STREAM.replace("9155.3", "228.9"), "small-arrays"),
        ("gpu-burn", burn(range(1, 5), closing="Killing processes with SIGKILL (force kill)\n"), "forced-kill"),
        ("nvbandwidth", nvbandwidth_json(HOST, [["5"]], {"name": "b", "status": "Waived"}), "waived-tests"),
        ("nvbandwidth", nvbandwidth_json(PEERS.format(""), links(8, lambda a, b: a + b == 1)), "missing-links"),
        ("nvbandwidth", "Running host.\n" + matrix(HOST, [["5"]]), "excerpt"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_what_the_output_leaves_open_is_flagged(name, text, flag):
    assert flags(name, text) == {flag}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("nccl-tests", nccl("a", "b").replace(" time", " cputime"), "without -C 1"),
        ("perftest", perftest(80) + perftest(8, local=3, remote=4), "several runs"),
        ("hpl", hpl(100).replace("Finished 1", "Finished 2"), "counts 2 test"),
        (
            "iperf3",
            json.dumps({"end": {"sum_received": {}, "streams": [{"sender": {"sender": way}} for way in (0, 1)]}}),
            "both ways",
        ),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_figures_of_something_else_are_refused(name, text, cause):
    with pytest.raises(UnreadableError, match=cause):
        rows(name, text)


def test_the_ranks_must_reach_every_node():
    assert rows("nccl-tests", nccl("a", "b"), nodes=2, processes=16)
    assert rows("nccl-tests", nccl("a", "a"), nodes=2, processes=2)
    for text, nodes in ((nccl("a", "a"), 2), (nccl("a"), 1)):
        with pytest.raises(ProgramError, match="never joined"):
            rows("nccl-tests", text, nodes=nodes, processes=4)
    with pytest.raises(UnsupportedError, match="crossed no link"):
        rows("nccl-tests", nccl("a"))


def test_a_log_that_tested_nothing_is_stored_as_unsupported_and_is_no_pass():
    Path("a.log").write_text(WHOLE["dcgmi"].replace("Pass", "Skip"))
    with pytest.raises(TrialsFailedError, match="unsupported"):
        command("import", "a.log", "--from", "dcgmi")
    assert query("results", "select status from trials") == [("unsupported",)]
