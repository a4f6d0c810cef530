-- One row per pair, clock and subject: its difference, a corrected 95% interval, its share and what kind of change it is.
-- For a single case, the difference is the subject's whole time. `change` is the final word, and null says nothing.
with clocks as (
    select
        *,
        sum(seconds) filter (clock = 'host') over (partition by pair) as host_seconds,
        sum(seconds) filter (clock = 'device') over (partition by pair) as device_seconds,
        sum(baseline_seconds) filter (clock = 'device') over (partition by pair) as device_baseline_seconds,
        -- Host and device work at the same time, so only one clock's rows can add up to the difference. A lone trace
        -- has steady kernels and noisy host times, so there a change of the device's is explained for its own sake.
        ((device_seconds - device_baseline_seconds) / nullif(timed_difference, 0) >= 0.5) is true as is_device_bound,
        (error is null and abs(device_seconds / device_baseline_seconds - 1) >= 0.1 and not is_device_bound) is true
            as is_of_device,
        (is_device_bound or is_of_device or (baseline_repeats = 0 and device_seconds is not null)) = (clock = 'device')
            as is_leading,
        baseline_seconds >= 0.02 * whole_seconds as is_large,
        seconds / nullif(baseline_seconds, 0) as ratio,
    from _profile_intervals
),

-- On a slower machine, every row grows by the same factor, and none is the cause.
factors as (
    select
        *,
        median(ratio) filter (is_large) over (partition by pair, clock) as factor,
        abs(seconds - factor * baseline_seconds) <= 0.35 * abs(factor - 1) * baseline_seconds as is_alike,
        -- Where the iteration surely changed, the rows that may be the cause are listed too.
        is_named or (is_timed_sure and is_leading and sign(timed_difference) * difference
            >= 0.2 * greatest(abs(timed_difference), sign(timed_difference) * whole_difference)) as is_listed,
    from clocks
),

judged as (
    select
        *,
        count(*) filter (is_large and is_named and is_alike) over (partition by pair, clock)
            >= greatest(3, count(*) filter (is_large) over (partition by pair, clock) * 0.6) as has_factor,
        case
            when baseline_repeats = 0 or not is_listed then null
            when not is_named then 'inconclusive'
            when baseline_seconds = 0 then 'new'
            when seconds = 0 then 'gone'
            when (calls / baseline_calls - 1) / (ratio - 1) >= 0.5 or ln(calls / baseline_calls) / ln(ratio) >= 0.5
                then if(difference > 0, 'called more often', 'called less often')
            when abs(difference) <= half_width
                then case when added is not null then 'other calls' when further_calls > 0 then 'called more often'
                    else 'called less often' end
            when has_factor and is_alike then 'like the rest'
            else if(difference > 0, 'slower', 'faster')
        end as change,
        -- A profiler slows what it watches, so the profiles may differ by more than the timed iterations do.
        sum(difference) filter (is_listed) over (partition by pair, clock) as listed_difference,
        [timed_difference, whole_difference, listed_difference] as totals,
        case
            when baseline_repeats = 0 or is_of_device then whole_difference
            when if(is_timed_sure, timed_difference, coalesce(listed_difference, whole_difference)) > 0 then list_max(totals)
            else list_min(totals)
        end as total,
        if(baseline_repeats = 0 or (is_leading and abs(total) >= 0.01 * whole_seconds), difference / total, null) as share,
    from factors
),

frames as (select distinct pair, clock, frame as subject, category, line from _call_tree)

select
    pair,
    row_number() over (
        partition by pair
        order by
            change is null, not is_leading, change = 'like the rest', change = 'inconclusive' and share < 0.5,
            coalesce(share, abs(difference)) desc, subject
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
    host_seconds,
    device_seconds,
    device_baseline_seconds,
    is_of_device,
    is_timed_sure,
    max(factor) filter (has_factor and is_leading) over (partition by pair) as common_factor,
    if(
        count(share) over (partition by pair) > 0 and baseline_repeats > 0,
        1 - coalesce(sum(share) filter (is_named) over (partition by pair), 0),
        null
    ) as unexplained_share,
    first(clock order by not is_leading) over (partition by pair) as leading_clock,
from judged
left join frames using (pair, clock, subject)
