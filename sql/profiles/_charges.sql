-- One row per pair, clock and call path: the subject that answers for the path's own time.
-- That is its innermost subject, unless the path leads through a call that only one side makes. A new function of the
-- project answers for all that it calls. Where some calls took the place of others, one subject answers for them all.
with paths as (
    select pair, clock, path, sum(if(is_baseline, -seconds, seconds) / repeats) as difference
    from _profile_samples
    group by pair, clock, path
),

steps as (
    select paths.*, depth, is_subject, in_project, change
    from paths
    cross join unnest(generate_series(1, len(path))) as depths(depth)
    join _call_changes as tree on (tree.pair, tree.clock, tree.place) = (paths.pair, paths.clock, path[:depth])
),

depths as (
    select
        pair,
        clock,
        path,
        difference,
        list(depth order by depth) filter (is_subject) as subjects,
        if(bool_or(change = 'moved'), null, min(depth) filter (change in ('new', 'gone'))) as fork,
        min(depth) filter (change in ('new', 'gone') and in_project) as changed_function,
    from steps
    group by pair, clock, path, difference
),

replacements as (
    select
        pair,
        clock,
        place[:-2] as parent,
        list(frame.name order by seconds desc, frame) filter (change = 'new') as added,
        list(frame.name order by baseline_seconds desc, frame) filter (change = 'gone') as removed,
        if(len(added) = 1, any_value(frame) filter (change = 'new' and is_subject), null) as successor,
    from _call_changes
    group by pair, clock, parent
    having added is not null and removed is not null
)

select
    depths.pair,
    depths.clock,
    path,
    difference,
    added,
    removed,
    case
        when successor is not null then fork
        when added is not null then coalesce([each for each in subjects if each < fork][-1], fork - 1)
        when fork is not null and changed_function is not null then changed_function
        else coalesce(subjects[-1], len(path))
    end as depth,
    coalesce(successor, path[depth], {'name': '(top level)', 'file': null}) as subject,
from depths
left join replacements
    on (replacements.pair, replacements.clock) = (depths.pair, depths.clock)
    and parent = if(fork is null, null, path[:fork - 1])
