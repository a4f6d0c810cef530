-- One row per pair, clock and place in the tree of calls, with each side's mean time there, that of callees included.
with places as (
    select *, unnest(generate_series(1, len(path))) as depth from _profile_samples
),

times as (
    select
        pair,
        clock,
        path[:depth] as place,
        coalesce(sum(seconds / repeats) filter (not is_baseline), 0) as seconds,
        coalesce(sum(seconds / repeats) filter (is_baseline), 0) as baseline_seconds,
        -- A rare frame may be sampled on one side only, by chance. Then most trials of that side lack it too.
        count(distinct trial_id) filter (places.seconds > 0) > max(repeats) / 2 as is_usual,
    from places
    group by pair, clock, place
),

-- A caller that has no time of its own may have no row, but another function of its file tells whose it is.
files as (
    select pair, path[-1].file as file, bool_or(in_project) as in_project from _profile_samples group by pair, file
),

frames as (
    select pair, path[-1] as frame, min(category) as category, arg_min(line, (is_baseline, line)) as line
    from _profile_samples
    group by pair, frame
)

select
    times.pair,
    clock,
    place,
    place[-1] as frame,
    coalesce(category, if(files.file is null, 'range', 'function')) as category,
    line,
    coalesce(in_project, false) as in_project,
    seconds,
    baseline_seconds,
    is_usual,
    sum(seconds) filter (len(place) = 1) over (partition by times.pair, clock) as whole_seconds,
    sum(baseline_seconds) filter (len(place) = 1) over (partition by times.pair, clock) as whole_baseline_seconds,
from times
left join frames on frames.pair = times.pair and frames.frame = place[-1]
left join files on files.pair = times.pair and files.file = place[-1].file
