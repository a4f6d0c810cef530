"""Times `benchloom pull` of many runs from a folder, a git branch and a bucket, beside a plain copy of the same files.

python benchmarks/pull.py [--runs 1000]

The bucket is a MinIO on this machine, and the branch's remote is a repository on it. It fails if a pull takes a minute,
or brings other figures than were pushed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from local_bucket import BUCKET, local_bucket
from many_runs import store_runs

from benchloom._sharing.branch import Branch
from benchloom._sharing.file_systems import Bucket
from benchloom._store.views import open_runs, run_folders

MOST_SECONDS = 60
BENCHLOOM = sys.executable, "-m", "benchloom"


def timed(*command: str, cwd: str = ".") -> float:
    start = time.perf_counter()
    subprocess.run(command, cwd=cwd, check=True)
    return time.perf_counter() - start


def figures(results: str) -> object:
    with open_runs(run_folders(Path(results).absolute()), only=["summary"]) as connection:
        return connection.execute("select count(*), sum(hash(run_id, case_key, metric, value)) from summary").fetchall()


def size(folder: str) -> str:
    sizes = [path.stat().st_size for path in Path(folder).rglob("*") if path.is_file()]
    return f"{len(sizes):,} files and {sum(sizes) / 1e6:.1f} MB"


def fill_the_other_places(archives: list[Path]) -> None:
    """They get the folder's archives, which spares packing each run two more times."""
    Bucket(f"s3://{BUCKET}").upload(archives)
    subprocess.run(["git", "init", "--quiet", "--bare", "origin"], check=True)
    for clone in ("writer", "reader"):
        subprocess.run(["git", "init", "--quiet", clone], check=True)
        subprocess.run(["git", "-C", clone, "remote", "add", "origin", Path("origin").absolute().as_uri()], check=True)
    with chdir("writer"):
        Branch("benchmarks").upload(archives)


def measure(runs: int) -> None:
    store_runs(Path("results").absolute(), runs)
    seconds = {"push to a folder": timed(*BENCHLOOM, "push", "place")}
    fill_the_other_places(list(Path("place").absolute().glob("*/*")))
    pushed, places = figures("results"), {"folder": "../place", "branch": "git:benchmarks", "bucket": f"s3://{BUCKET}"}
    for name, place in places.items():
        seconds[f"pull from a {name}"] = timed(*BENCHLOOM, "pull", place, "--results", f"../{name}", cwd="reader")
        if figures(name) != pushed:
            sys.exit(f"The runs from the {name} have other figures than those that were pushed.")
    seconds["pull again, with nothing new"] = timed(*BENCHLOOM, "pull", "place", "--results", "folder")
    seconds["push again, with nothing new"] = timed(*BENCHLOOM, "push", "place", "--results", "folder")
    seconds["cp -r of the pulled runs"] = timed("cp", "-r", "folder", "copy")
    print(f"{runs:,} runs are {size('folder')} as results, and {size('place')} in a place.")
    print(*(f"{name:30}{each:6.1f} s" for name, each in seconds.items()), sep="\n")
    if max(seconds[f"pull from a {name}"] for name in places) > MOST_SECONDS:
        sys.exit("A pull took more than a minute.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), local_bucket(Path(scratch, "minio")) as env:
        os.environ.update(env)
        measure(runs)


if __name__ == "__main__":
    main()
