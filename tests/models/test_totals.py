"""The few figures that Python works out for live lines equal those of the views."""

import pytest
from commands import query
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from literal_rows import store

from benchloom import Iteration
from benchloom.tasks.models.meter import Meter

WORK = st.fixed_dictionaries(
    {"seconds": st.floats(0.01, 9), **dict.fromkeys(("samples", "tokens", "flops"), st.integers(1, 999))}
)


@settings(max_examples=5, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(WORK, min_size=3, max_size=3), min_size=2, max_size=5))
def test_the_steady_rates_and_mfu_of_several_ranks(steps):
    meter, rows = Meter(), []
    for number, ranks in enumerate(steps):
        meter.add([Iteration(**work, warmup=number == 0) for work in ranks])
        rows += [work | {"iteration": number, "rank": rank, "warmup": number == 0} for rank, work in enumerate(ranks)]
    run = store(
        "results", {"iterations": rows, "metrics": [{"metric": "peak_flops_per_second", "value": 5e4}]}, kind="train"
    )
    names = "samples_per_second", "tokens_per_second", "tflops_per_second", "mfu"
    [in_sql] = query("results", f"select {', '.join(names)} from train_summary where run_id = '{run.id}'")
    assert [meter.steady(5e4)[f"train_steady_{name}"] for name in names] == pytest.approx(in_sql, rel=1e-9, abs=0)
