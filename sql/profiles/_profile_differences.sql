-- One row per pair, clock and subject: each side's mean, and the standard error of their difference.
-- The row with no subject is the mean timed iteration, which no profiler has slowed.
with charged as (
    select
        pair,
        clock,
        subject,
        trial_id,
        sum(seconds) as seconds,
        sum(calls) filter (path[-1] = subject) as calls,
    from _profile_samples
    join _charges using (pair, clock, path)
    group by pair, clock, subject, trial_id
),

subjects as (select pair, clock, subject from charged group by pair, clock, subject having max(seconds) > 0),

-- A subject that a trial's profile lacks took no time in that trial.
profiled as (
    select pair, clock, subject, is_baseline, is_paired, repeat, coalesce(seconds, 0) as seconds, coalesce(calls, 0) as calls
    from subjects
    join _profiled_trials using (pair)
    left join charged using (pair, clock, subject, trial_id)
),

timed as (
    select pair, is_baseline, is_paired, repeat, avg(seconds) as seconds
    from job_iterations
    join trials using (run_id, trial_id)
    join (select * replace (timed_run_id as run_id) from _profile_sides) using (run_id, case_key, series)
    where not warmup
    group by pair, is_baseline, is_paired, repeat, trial_id
    qualify not is_paired or count(*) over (partition by pair, repeat) = 2
),

readings as (
    select
        *,
        sum(if(is_baseline, -seconds, seconds)) over (partition by pair, clock, subject, repeat) as paired_difference,
    from (from profiled union all by name from timed)
),

means as (
    select
        pair,
        clock,
        subject,
        is_paired,
        count(*) filter (not is_baseline) as repeats,
        count(*) filter (is_baseline) as baseline_repeats,
        avg(seconds) filter (not is_baseline) as seconds,
        avg(seconds) filter (is_baseline) as baseline_seconds,
        nullif(avg(calls) filter (not is_baseline), 0) as calls,
        nullif(avg(calls) filter (is_baseline), 0) as baseline_calls,
        stddev_samp(readings.calls) filter (not is_baseline) + stddev_samp(readings.calls) filter (is_baseline) as calls_deviation,
        -- Pairs have one variance, that of their differences. Unpaired sides get Welch's.
        var_samp(if(is_paired, paired_difference, readings.seconds)) filter (not is_baseline) / repeats as variance,
        if(is_paired, 0, var_samp(readings.seconds) filter (is_baseline) / baseline_repeats) as baseline_variance,
    from readings
    group by pair, clock, subject, is_paired
)

select
    * exclude (variance, baseline_variance),
    seconds - coalesce(baseline_seconds, 0) as difference,
    sqrt(variance + if(baseline_repeats = 0, 0, baseline_variance)) as error,
    if(
        is_paired or baseline_repeats = 0 or error = 0,
        repeats - 1,
        error ^ 4 / (variance ^ 2 / (repeats - 1) + baseline_variance ^ 2 / (baseline_repeats - 1))
    ) as df,
from means
where repeats > 0
