-- One row per pair, clock and subject: the callers, callees and replaced calls in which most of its difference lies.
with charges as (
    select *, difference / nullif(sum(difference) over (partition by pair, clock, subject), 0) as part from _charges
),

-- A recursive function counts once on each path.
passed as (
    select pair, clock, subject, part, path[other] as frame, other < depth as is_caller, min(abs(other - depth)) as distance
    from charges
    cross join unnest(generate_series(1, len(path))) as depths(other)
    where other != depth and path[other] != subject
    group by pair, clock, subject, path, part, frame, is_caller
),

frames as (select distinct pair, clock, frame, category, in_project from _call_changes),

main as (
    select pair, clock, subject, frame, is_caller, category, in_project, min(distance) as distance
    from passed
    join frames using (pair, clock, frame)
    group by pair, clock, subject, frame, is_caller, category, in_project
    having sum(part) > 0.6
),

neighbours as (
    select
        pair,
        clock,
        subject,
        arg_min(frame.name, distance) filter (is_caller and (in_project or category in ('module', 'range'))) as caller,
        arg_max(frame.name, distance) filter (is_caller and category = 'operator') as outer_operator,
        arg_min(frame.name, distance) filter (not is_caller) as callee,
        arg_max(frame.name, distance) filter (not is_caller) as inner_callee,
    from main
    group by pair, clock, subject
),

replaced as (
    select pair, clock, subject, added, removed
    from charges
    where added is not null
    group by pair, clock, subject, added, removed
    having sum(part) > 0.5
    qualify row_number() over (partition by pair, clock, subject order by sum(part) desc, added) = 1
)

select
    pair,
    clock,
    subject,
    [each for each in [caller, outer_operator] if each is not null] as callers,
    [each for each in [callee, nullif(inner_callee, callee)] if each is not null] as callees,
    added,
    removed,
from neighbours
full join replaced using (pair, clock, subject)
