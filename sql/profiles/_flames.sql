-- One row per pair, clock and place that a flame graph draws. Its width is the mean of the sides, so what is gone shows.
-- `named_difference` counts only the paths of rows that changed beyond their noise, so that noise gets no colour.
with named as (
    select pair, clock, path, charges.difference, unnest(generate_series(1, len(path))) as depth
    from _charges as charges
    join (
        select pair, clock, {'name': name, 'file': file} as subject from _explanations where change != 'inconclusive'
    ) using (pair, clock, subject)
),

changes as (
    select pair, clock, path[:depth] as place, sum(difference) as named_difference from named group by pair, clock, place
),

drawn as (
    select
        *,
        (seconds + baseline_seconds) / (whole_seconds + whole_baseline_seconds) as width,
        row_number() over (partition by pair, clock order by width desc, len(place), place) as id,
    from _call_tree
    where width >= 0.002
    qualify id <= 2000
)

select
    drawn.pair,
    drawn.clock,
    drawn.id,
    parents.id as parent,
    len(drawn.place) as depth,
    drawn.frame.name as name,
    drawn.frame.file as file,
    drawn.line,
    drawn.width,
    drawn.seconds,
    drawn.baseline_seconds,
    coalesce(named_difference, 0) as named_difference,
from drawn
left join changes using (pair, clock, place)
left join drawn as parents on (parents.pair, parents.clock, parents.place) = (drawn.pair, drawn.clock, drawn.place[:-2])
