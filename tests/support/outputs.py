"""Whole outputs of the operators' programs, made up in the layouts that their sources print."""

import json

RULE = "-" * 60 + "\n"


def nccl(*hosts):
    ranks = "".join(
        f"#  Rank {rank:2} Group  0 Pid 7 on {host:>8} device  0 [0000:01:00] GPU\n" for rank, host in enumerate(hosts)
    )
    return f"""# nThread 1 nGpus 1 minBytes 1024 maxBytes 2048 step: 2(factor) validation: 1
{ranks}#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong
   1024    256  float   sum    -1  20.5  30.00  31.00      0  21.0  30.00  31.00      0
   2048    512  float   sum    -1  22.5  40.00  41.00      0  23.0  40.00  41.00      0
# Out of bounds values : 0 OK
# Avg bus bandwidth    : 36
"""


def matrix(title, rows):
    lines = [[place, *row] for place, row in enumerate(rows)]
    table = "".join("".join(f"{cell:>8}" for cell in line) + "\n" for line in [["", *range(len(rows[0]))], *lines])
    return f"{title}\n{table}\nSUM test 123.45\n\n"


def links(gpus, has_link=lambda one, other: True, rate="250.25"):
    return [[rate if a != b and has_link(a, b) else "N/A" for b in range(gpus)] for a in range(gpus)]


def nvbandwidth(**tests):
    body = "".join(f"Running {name}.\n{matrices}" for name, matrices in tests.items())
    return f"nvbandwidth Version: v0.8\nCUDA Runtime Version: 12080\n\n{body}NOTE: The reported results may vary.\n"


def nvbandwidth_json(title, rows, *others, name="peer"):
    test = {"name": name, "status": "Passed", "bandwidth_description": title, "bandwidth_matrix": rows}
    return json.dumps({"nvbandwidth": {"testcases": [test, *others]}}, indent=1) + "\n"


def perftest_table(*rates):
    rows = "".join(f" {2**size}   5000   0.00   {rate}   0.125\n" for size, rate in enumerate(rates, 10))
    return f"{RULE} #bytes  #iterations  BW peak[Gb/sec]  BW average[Gb/sec]  MsgRate[Mpps]\n{rows}{RULE}"


def perftest(*rates, local=1, remote=2):
    addresses = f" local address: QPN 0x{local} PSN 0x{local}\n remote address: QPN 0x{remote} PSN 0x{remote}\n"
    return f"{RULE}     RDMA_Write BW Test\n{addresses}{perftest_table(*rates)}"


def fio_job(size, milliseconds, name="disk", **more):
    rate = size * 1000 / milliseconds
    read = {"io_bytes": size, "runtime": milliseconds, "bw_bytes": rate, "iops": rate / 100}
    return {"jobname": name, "groupid": 0, "error": 0, "read": read} | more


def fio(*jobs, key="jobs"):
    return json.dumps({"fio version": "fio-3.33", key: jobs}, indent=2) + "\n"


def burn(*counts, closing=""):
    """`counts` has each GPU's count of products at each reading."""
    readings = "".join(
        f"\r{100 * place / len(counts[0]):.1f}%  proc'd: {'- '.join(f'{count} (900 Gflop/s) ' for count in now)}  "
        f"errors: {'- '.join('0 ' for _ in now)}  temps: {'- '.join('61 C ' for _ in now)}"
        for place, now in enumerate(zip(*counts, strict=True), 1)
    )
    verdicts = "".join(f"\tGPU {gpu}: OK\n" for gpu in range(len(counts)))
    return f"Burning for 20 seconds.\n{readings}\n{closing}done\n\nTested {len(counts)} GPUs:\n{verdicts}"


def hpl(*rates):
    tables = "".join(
        f"T/V    N    NB     P     Q   Time   Gflops\nWR11C2R4  1000   64   1   2   0.5   {rate:.4e}\n"
        "||Ax-b||_oo/(eps*(||A||_oo*||x||_oo+||b||_oo)*N)=   4.1e-03 ...... PASSED\n"
        for rate in rates
    )
    totals = f"Finished {len(rates)} tests with the following results:\n  0 tests skipped\n"
    return f"HPLinpack 2.3  --  High-Performance Linpack benchmark\n{tables}{totals}End of Tests.\n"


STREAM = """STREAM version $Revision: 5.10 $
Total memory required = 9155.3 MiB (= 8.9 GiB).
Number of Threads requested = 16
Number of Threads counted = 16
Function    Best Rate MB/s  Avg time  Min time  Max time
Copy:   1000.5 0.1 0.1 0.1
Scale:  2000.5 0.1 0.1 0.1
Add:    3000.5 0.1 0.1 0.1
Triad:  4000.5 0.1 0.1 0.1
Solution Validates: avg error less than 1.000000e-13 on all three arrays
"""
HPCC = f"""This is the DARPA/DOE HPC Challenge Benchmark version 1.5.0
HPLinpack 2.0
Begin of PTRANS section.
  1 tests skipped because of illegal input values.
End of PTRANS section.
Begin of StarSTREAM section.
{STREAM.replace("9155.3", "1000.0")}Minimum Triad GB/s 1.250000
End of StarSTREAM section.
Begin of SingleSTREAM section.
Node(s) with error 0
End of SingleSTREAM section.
Begin of HPL section.
{hpl(125)}End of HPL section.
CommWorldProcs=4
End of HPC Challenge tests.
"""
PEERS, HOST = "memcpy CE GPU(row) <-> GPU(column) {}bandwidth (GB/s)", "memcpy CE CPU(row) -> GPU(column) (GB/s)"
_TWO_WAY = "".join(
    matrix(PEERS.format(part), links(2, rate=rate))
    for part, rate in (("Read1 ", "100.25"), ("Read2 ", "101.25"), ("Total ", "201.50"))
)
_IPERF3 = {"start": {"version": "3.17"}, "end": {"sum_received": {"bits_per_second": 8000}}}
_DCGM_TEST = {"name": "memory", "results": [{"entity_id": 0, "status": "Pass"}]}

WHOLE = {
    "nccl-tests": nccl("a", "b"),
    "nvbandwidth": nvbandwidth(host=matrix(HOST, [["55.25", "54.75"]]), two_way=_TWO_WAY),
    "nvbandwidth json": nvbandwidth_json(PEERS.format(""), links(3)),
    "perftest": perftest("80.25", "392.25"),
    "fio": fio(fio_job(1000, 500), fio_job(1000, 2000)),
    "iperf3": json.dumps(_IPERF3, indent="\t") + "\n",
    "iperf3 stream": "".join(json.dumps({"event": event, "data": data}) + "\n" for event, data in _IPERF3.items()),
    "dcgmi": json.dumps({"DCGM Diagnostic": {"test_categories": [{"tests": [_DCGM_TEST]}]}}, indent="\t") + "\n",
    "gpu-burn": burn(range(1, 5), range(2, 6)),
    "stream": STREAM,
    "stream hpcc": HPCC,
    "hpl": hpl(125, 250),
    "hpl hpcc": HPCC,
}
