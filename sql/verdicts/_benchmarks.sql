-- One row per run, placed case and benchmark of a suite. A failure in any repeat counts.
select
    run_id,
    case_key,
    series,
    first(benchmarks.status order by benchmarks.status != 'failed', benchmarks.status != 'ok') as status,
    first(benchmarks.error order by benchmarks.status != 'failed', repeat) as error,
    min(version) as version,
from benchmarks
join _last_trials as trial using (run_id, trial_id)
where trial.status = 'ok'
group by run_id, case_key, series
