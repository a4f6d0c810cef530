"""How often verdicts are wrong: seeded simulations, stored and compared as real runs are.

python benchmarks/verdicts.py [single] [runs] [repeats] [history] [auto] [bisect]
"""

import sys
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import simulated_revisions
from scipy import stats

from benchloom._analysis.verdicts.compare import compare
from benchloom._campaign.plan import make_plan
from benchloom._campaign.source import Source
from benchloom._core.tables import Table, markdown
from benchloom._runs.run import Run
from benchloom._store.files import write_parquet
from benchloom._store.views import open_runs

PLAN = make_plan(Source("simulated", Path(), {"name": "simulated", "steps": {"step": {"kind": "gemm"}}}))
ITERATION_NOISE = 0.02


def draw(random, cases, *, noise=0.01, slowdown=0.0, repeats=5, iterations=50):
    """Seconds by case, process and iteration. All iterations of a process share its luck."""
    luck = random.normal(0, noise, (cases, repeats, 1))
    jitter = random.normal(0, ITERATION_NOISE, (cases, repeats, iterations))
    return np.reshape(1 + slowdown, (-1, 1, 1)) * np.exp(luck + jitter)


def store(results, seconds):
    run, (cases, repeats, iterations) = Run(Path(results), PLAN), seconds.shape
    shared = {"step": "step", "kind": "python", "config": "{}", "attempt": 0, "status": "ok", "flags": []}
    trials = [
        shared | {"trial_id": f"{run.id}-{c}-{r}", "case_id": str(c), "params": f'{{"case": {c}}}', "repeat": r}
        for c, r in np.ndindex(cases, repeats)
    ]
    run.write("trials", "all", trials)
    columns = {
        "trial_id": np.repeat([trial["trial_id"] for trial in trials], iterations),
        "iteration": np.tile(np.arange(iterations), len(trials)),
        "seconds": seconds.ravel(),
    }
    constants = {"run_id": run.id, "series": "", "rank": 0, "warmup": False, "samples": 1}
    columns |= {name: pa.repeat(value, seconds.size) for name, value in constants.items()}
    write_parquet(run.folder / "iterations" / "all.parquet", pa.table(columns))
    run.set_status("ok")
    return run


def compared(before, after):
    with tempfile.TemporaryDirectory() as results:
        return compare(store(results, before).folder, store(results, after).folder)


def one_by_one(before, after):
    """Each case's verdict and advice, in order, as if it were its run's only case. Extra pairs are not corrected."""
    query = """with pairs as (
            select run_id, case_key, $1 as baseline_run_id, case_key as baseline_key, null::varchar as changes,
                null::varchar as length_changes, null::double as machine_shift,
                struct_pack(own := false, base := false) as held_up, true as is_extra
            from _cases where run_id != $1
        )
        select verdict, repeats_needed from _verdicts('pairs')
        where metric = 'samples_per_second' order by case_id::int"""
    with tempfile.TemporaryDirectory() as results:
        old, new = store(results, before), store(results, after)
        with open_runs([old.folder, new.folder]) as connection:
            return connection.execute(query, [old.id]).fetchall()


def peers(before, after):
    """Each case's call by two other methods: 1 for slower, -1 for faster, 0 for neither."""
    pooled = stats.ttest_ind(after.reshape(len(after), -1), before.reshape(len(before), -1), axis=1)
    change = np.median(after[:, 0], axis=1) / np.median(before[:, 0], axis=1) - 1  # TorchBench runs one process.
    return [np.sign(pooled.statistic) * (pooled.pvalue < 0.05), np.sign(change) * (abs(change) > 0.07)]


def single(noise, slowdown, cases=1000):
    """The share of comparisons that each method calls a change: for a true slowdown, calls slower."""
    random = np.random.default_rng([1, round(1000 * noise), round(1000 * slowdown)])
    before, after = draw(random, cases, noise=noise), draw(random, cases, noise=noise, slowdown=slowdown)
    ours = np.array([{"slower": 1, "faster": -1}.get(verdict, 0) for verdict, _ in one_by_one(before, after)])
    return [np.mean(calls > 0 if slowdown else calls != 0) for calls in (ours, *peers(before, after))]


def whole_runs(noise, slowdown, pairs=100):
    """The share of runs of 50 cases that each method fails, where one case has the slowdown."""
    random, failed = np.random.default_rng([2, round(1000 * noise), round(1000 * slowdown)]), []
    for _ in range(pairs):
        before, after = draw(random, 50, noise=noise), draw(random, 50, noise=noise, slowdown=slowdown * np.eye(50)[0])
        failed.append([compared(before, after).regressed, *(any(calls > 0) for calls in peers(before, after))])
    return np.mean(failed, axis=0)


def settled(noise, slowdown, cases=500):
    """The share that is inconclusive, their median advice, and the share of those that taking it settles."""
    random, drawn = np.random.default_rng(3), {"noise": noise, "iterations": 10}
    first = one_by_one(draw(random, cases, **drawn), draw(random, cases, slowdown=slowdown, **drawn))
    advice = [needed for verdict, needed in first if verdict == "inconclusive"]
    before, after = (draw(random, len(advice), slowdown=s, repeats=max(advice), **drawn) for s in (0, slowdown))
    for seconds in (before, after):
        seconds[np.arange(max(advice)) >= np.c_[advice]] = np.nan  # Such a process gives no value.
    again = one_by_one(before, after)
    return len(advice) / cases, np.median(advice), np.mean([verdict != "inconclusive" for verdict, _ in again])


def marks(levels, *, drift, repeats=5, spikes=0.0):
    """Where `history` says that each case stepped, given its true level by night. `drift` is each night's own luck."""
    random, folders = np.random.default_rng(4), []
    with tempfile.TemporaryDirectory() as results:
        for night, level in enumerate(levels):
            luck = np.exp(random.normal(0, drift, len(level))) * np.where(random.random(len(level)) < spikes, 1.2, 1)
            run = store(results, draw(random, len(level), slowdown=level * luck - 1, repeats=repeats, iterations=4))
            started_at = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=night)
            run.write("runs", "run", [{"campaign": "nightly", "status": "ok", "started_at": started_at}])
            folders.append(run.folder)
        query = """select list(stepped order by case_id::int) from history where metric = 'samples_per_second'
            group by started_at order by started_at"""
        with open_runs(folders) as connection:
            return np.array([row for (row,) in connection.execute(query).fetchall()])


def nightly(nights=300, cases=40, **noise):
    """False marks per 1,000 points. Then the shares of 5% and 10% steps that are marked on their very night."""
    levels = np.ones((nights, 3, cases))
    raised = np.arange(nights) // 50 % 2 == 1
    levels[raised, 1], levels[raised, 2] = 1.05, 1.10
    found = marks(levels.reshape(nights, -1), **noise).reshape(levels.shape)
    return 1000 * found[:, 0].mean(), found[50::50, 1].mean(), found[50::50, 2].mean()


def tables(parts) -> Iterator[Table]:
    def shares(values):
        return [f"{value:.1%}" for value in values]

    methods = ["Process noise", "Slowdown", "Benchloom", "t-test on iterations", "7% threshold"]
    if "single" in parts:
        grid = [(noise, slowdown) for slowdown in (0, 0.05) for noise in (0.01, 0.02, 0.05)]
        yield Table(methods, [shares([*each, *single(*each)]) for each in grid])
    if "runs" in parts:
        grid = [(0.01, 0, 100), (0.05, 0, 100), (0.01, 0.05, 40)]
        yield Table(methods, [shares([*each[:2], *whole_runs(*each)]) for each in grid])
    if "repeats" in parts:
        outcomes = {each: settled(*each) for each in [(0.01, 0), (0.02, 0), (0.02, 0.03), (0.03, 0.05)]}
        rows = [
            [*shares([*each, unsure]), f"{advice:g}", f"{then:.1%}"]
            for each, (unsure, advice, then) in outcomes.items()
        ]
        yield Table([*methods[:2], "Inconclusive", "Median advice", "Then settled"], rows)
    if "history" in parts:
        grid = [{"drift": 0}, {"drift": 0.01}, {"drift": 0.01, "spikes": 0.02}, {"drift": 0.01, "repeats": 1}]
        found = {str(each): nightly(**each) for each in grid}
        rows = [[name, f"{false:.2f}", *shares(steps)] for name, (false, *steps) in found.items()]
        yield Table(["Nights", "False marks per 1,000", "5% step", "10% step"], rows)
    of_revisions = {"auto": simulated_revisions.gate_table, "bisect": simulated_revisions.bisection_table}
    yield from (of_revisions[part]() for part in parts if part in of_revisions)


if __name__ == "__main__":
    for table in tables(sys.argv[1:] or ["single", "runs", "repeats", "history", "auto", "bisect"]):
        print(markdown(table), flush=True)
