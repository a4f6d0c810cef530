-- One row per run: how its trials and its expectations went.
-- `cause` is the error of the first trial that did not pass. `benchmark_cause` is that of one failed benchmark.
with of_trials as (
    select
        run_id,
        count(*) as trials,
        count(*) filter (status = 'ok') as passed,
        count(*) filter (status = 'damaged') as damaged,
        first(concat(step, ': ', coalesce(error, status)) order by status = 'blocked', started_at, trial_id)
            filter (status not in ('ok', 'unsupported')) as cause,
    from _last_trials
    group by run_id
),

-- The baseline of `--against` need not be able to run a new benchmark.
of_suites as (
    select
        run_id,
        count(distinct series) as failed_benchmarks,
        min(concat_ws(': ', series, _benchmarks.error)) as benchmark_cause,
    from _benchmarks
    join _cases using (run_id, case_key)
    join _tracks using (run_id)
    where _benchmarks.status = 'failed' and (compares_revisions and case_key = baseline_key) is not true
    group by run_id
),

of_expectations as (select run_id, count(*) as missed from expectations where outcome = 'missed' group by run_id)

select
    run_id,
    coalesce(trials, 0) as trials,
    coalesce(passed, 0) as passed,
    coalesce(damaged, 0) as damaged,
    coalesce(missed, 0) as missed,
    cause,
    coalesce(failed_benchmarks, 0) as failed_benchmarks,
    benchmark_cause,
from runs
left join of_trials using (run_id)
left join of_suites using (run_id)
left join of_expectations using (run_id)
