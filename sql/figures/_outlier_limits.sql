-- One row per group of peers, in their order: the two figures that each peer is held against, and how far it may lag
-- behind them, as the logarithm of a ratio. `groups` is JSON. Fewer than three peers have no spread, and no `median_limit`.
create macro _outlier_limits(groups) as table
with peers as (
    select
        unnest(json_transform(
            groups, '[{"place": "bigint", "family": "json", "better": "varchar", "figures": "double[]", "noises": "double[]"}]'
        ), max_depth := 2)
),

spreads as (
    select
        *,
        len(figures) as size,
        list_median(noises) as noise,
        -- For normal noise, 1.4826 median absolute deviations are one standard deviation.
        if(size < 3, null, greatest(1.4826 * list_mad([ln(greatest(x, 1e-300)) for x in figures]), noise)) as spread,
    from peers
)

select
    list_median(figures) as median,
    -- A few devices can agree by luck, so no group counts as steadier than is usual in its family.
    median(spread) over (partition by family) as family_spread,
    -- With few peers their spread is less certain, so the limit is wider.
    if(size < 3, null, greatest(-ln(1 - 0.05), 4.5 * greatest(spread, family_spread) * size / (size - 2))) as median_limit,
    -- This holds even if half of the peers are bad and so set the median. One bad node among a few does that to their pairs.
    if(better = 'higher', list_reverse_sort(figures), list_sort(figures))[(size - 1) // 4 + 1] as best_quarter,
    greatest(-ln(1 - 0.4), 4.5 * noise) as quarter_limit,
from spreads
order by place
