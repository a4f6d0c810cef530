-- One row per run: how its trials and its expectations went. `cause` is the error of the first trial that did not pass.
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

of_expectations as (select run_id, count(*) as missed from expectations where outcome = 'missed' group by run_id)

select
    run_id,
    coalesce(trials, 0) as trials,
    coalesce(passed, 0) as passed,
    coalesce(damaged, 0) as damaged,
    coalesce(missed, 0) as missed,
    cause,
from runs
left join of_trials using (run_id)
left join of_expectations using (run_id)
