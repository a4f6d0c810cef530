-- One row per pair, clock and subject: its difference, a corrected 95% interval, its share and what kind of change it is.
-- For a single case, the difference is the subject's whole time. `change` is the final word, and null says nothing.
with timed as (
    select
        pair,
        seconds as timed_seconds,
        baseline_seconds as timed_baseline_seconds,
        difference as timed_difference,
        abs(difference) > greatest(0.02 * baseline_seconds, coalesce(error * _student_t_at(0.01, df), 'infinity'))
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
        sum(difference) filter (clock = 'device') over (partition by pair) as device_difference,
    from _profile_differences
    left join timed using (pair)
    where subject is not null
),

intervals as (select *, error * _student_t_at(level, df) as half_width from weighted),

bounded as (
    select
        *,
        coalesce(timed_difference, whole_difference) as total,
        -- Host and device work at the same time, so only one clock's rows can add up to the difference.
        if(baseline_repeats = 0, device_difference > 0, device_difference / total >= 0.5) is true = (clock = 'device')
            as is_leading,
        abs(difference) >= 0.01 * whole_seconds and coalesce(abs(difference) > half_width, true) as is_named,
        baseline_seconds >= 0.02 * whole_seconds as is_large,
        seconds / nullif(baseline_seconds, 0) as ratio,
    from intervals
),

-- On a slower machine, every row grows by the same factor, and none is the cause.
factors as (
    select pair, clock, median(ratio) as factor from bounded where is_large group by pair, clock
),

alike as (
    select *, abs(seconds - factor * baseline_seconds) <= 0.35 * abs(factor - 1) * baseline_seconds as is_alike
    from bounded
    left join factors using (pair, clock)
),

judged as (
    select
        *,
        count(*) filter (is_large and is_named and is_alike) over (partition by pair, clock)
            >= greatest(3, count(*) filter (is_large) over (partition by pair, clock) * 0.6) as has_factor,
        case
            when baseline_repeats = 0 then null
            when not is_named then if(is_timed_sure and is_leading and difference / total >= 0.2, 'inconclusive', null)
            when baseline_seconds = 0 then 'new'
            when seconds = 0 then 'gone'
            when (calls / baseline_calls - 1) / (ratio - 1) >= 0.5 or ln(calls / baseline_calls) / ln(ratio) >= 0.5
                then if(difference > 0, 'called more often', 'called less often')
            when has_factor and is_alike then 'like the rest'
            else if(difference > 0, 'slower', 'faster')
        end as change,
        if(is_leading and abs(total) >= 0.01 * coalesce(timed_baseline_seconds, 0), difference / nullif(total, 0), null)
            as share,
    from alike
),

frames as (select distinct pair, clock, frame as subject, category, line from _call_tree)

select
    pair,
    row_number() over (
        partition by pair
        order by
            change is null, not is_leading, change = 'like the rest', change = 'inconclusive' and share < 0.5,
            if(share is null, abs(difference), share) desc, subject
    ) as position,
    subject.name as name,
    seconds,
    baseline_seconds,
    difference,
    difference - half_width as ci_low,
    difference + half_width as ci_high,
    share,
    change,
    clock,
    category,
    subject.file as file,
    line,
    calls,
    baseline_calls,
    coalesce(callers, []) as callers,
    coalesce(callees, []) as callees,
    coalesce(added, []) as added,
    coalesce(removed, []) as removed,
    -- The rest is the same in all rows of a pair.
    repeats,
    baseline_repeats,
    is_paired,
    timed_seconds,
    timed_baseline_seconds,
    coalesce(is_timed_sure, false) as is_timed_sure,
    max(factor) filter (has_factor and is_leading) over (partition by pair) as common_factor,
    if(
        count(share) over (partition by pair) > 0,
        1 - coalesce(sum(share) filter (is_named or baseline_repeats = 0) over (partition by pair), 0),
        null
    ) as unexplained_share,
    first(clock order by not is_leading) over (partition by pair) as leading_clock,
from judged
left join frames using (pair, clock, subject)
left join _surroundings using (pair, clock, subject)
