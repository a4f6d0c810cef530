-- One row per pair, clock and subject: the corrected interval of its difference, and whether it has surely changed.
with timed as (
    select
        pair,
        seconds as timed_seconds,
        baseline_seconds as timed_baseline_seconds,
        difference as timed_difference,
        -- Profiles are taken after a run only if its verdict was sure.
        pair in (select pair from _profile_sides where run_id != timed_run_id and is_paired)
            or abs(difference) > greatest(0.02 * baseline_seconds, coalesce(error * _student_t_at(0.01, df), 'infinity'))
            as is_timed_sure,
    from _profile_differences
    where subject is null
),

-- Bonferroni's correction. Half of the 5% is split evenly among the rows, and half by their sizes, so that a thousand
-- tiny rows cannot hide a large one. A size is the sum of both sides, which says nothing about their difference.
weighted as (
    select
        *,
        seconds + coalesce(baseline_seconds, 0) as size,
        0.025 / count(*) over (partition by pair) + 0.025 * size / sum(size) over (partition by pair) as level,
        sum(coalesce(baseline_seconds, seconds)) over (partition by pair, clock) as whole_seconds,
        sum(difference) over (partition by pair, clock) as whole_difference,
    from _profile_differences
    where subject is not null
),

intervals as (select *, error * _student_t_at(level, df) as half_width from weighted)

select
    * exclude (size, level, is_timed_sure),
    coalesce(is_timed_sure, false) as is_timed_sure,
    -- Calls are counted and not timed, so a change in them is sure however noisy the machine is. But they must
    -- account for half of the difference, or a few more calls would vouch for any amount of noise.
    coalesce(calls, 0) - coalesce(baseline_calls, 0) as further_calls,
    abs(further_calls) > greatest(10 * calls_deviation, 0.1 * baseline_calls) and further_calls * difference > 0
        and coalesce(abs(further_calls) / baseline_calls * baseline_seconds >= 0.5 * abs(difference), true)
        or added is not null as has_other_calls,
    abs(difference) >= 0.01 * whole_seconds and coalesce(abs(difference) > half_width, true)
        or (abs(difference) >= 0.03 * whole_seconds and has_other_calls) is true as is_named,
from intervals
left join timed using (pair)
left join _surroundings using (pair, clock, subject)
