"""Measures `benchloom report --all` on runs that were just pulled into an empty folder.

python benchmarks/all_runs.py [--runs 1000] [--series 50]

It fails if the page takes 10 s or 1 GB, or lacks the planted step.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from many_runs import benchmark_name, first_slower_commit

MOST_SECONDS, MOST_BYTES = 10, 1e9
BENCHLOOM = sys.executable, "-m", "benchloom"


def pull_runs(runs: int, series: int) -> None:
    """Other processes do the work, as the command that is measured would inherit this one's peak memory."""
    maker = Path(__file__).with_name("many_runs.py")
    subprocess.run([sys.executable, maker, "made", f"--runs={runs}", f"--series={series}"], check=True)
    subprocess.run([*BENCHLOOM, "push", "place", "--results=made"], check=True)
    subprocess.run([*BENCHLOOM, "pull", "place", "--results=pulled"], check=True)


def has_planted_step(page: str, runs: int) -> bool:
    rows = page.partition('id="steps"')[2].partition("</section>")[0].split("<tr>")
    parts = benchmark_name(0), "worse", f"..{first_slower_commit(runs)[:10]}"
    return any(all(part in row for part in parts) for row in rows)


def measure(runs: int, series: int) -> None:
    pull_runs(runs, series)
    start = time.perf_counter()
    process = subprocess.Popen([*BENCHLOOM, "report", "--all", "--results=pulled", "--output=index.html"])
    usage, page = os.wait4(process.pid, 0)[2], Path("index.html")
    seconds, peak_bytes = time.perf_counter() - start, usage.ru_maxrss * 1024
    print(
        f"The page of {runs:,} runs took {seconds:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU time "
        f"and {peak_bytes / 1e9:.2f} GB. It has {page.stat().st_size / 1e6:.1f} MB."
    )
    if not has_planted_step(page.read_text("utf-8"), runs):
        sys.exit("It lacks the planted step.")
    if seconds > MOST_SECONDS or peak_bytes > MOST_BYTES:
        sys.exit(f"That is more than {MOST_SECONDS} s or {MOST_BYTES / 1e9:g} GB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--series", type=int, default=50, help="The number of benchmarks in the suite.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        measure(options.runs, options.series)


if __name__ == "__main__":
    main()
