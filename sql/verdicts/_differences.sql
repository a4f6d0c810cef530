-- One row per pair, series and metric: the difference of the means, on logs unless a value is zero or negative.
create macro _differences(pairs) as table
with scaled as (
    select
        *,
        least(list_min(readings), list_min(baseline_readings)) > 0 as on_logs,
        [if(on_logs, ln(x), x) for x in readings] as levels,
        [if(on_logs, ln(x), x) for x in baseline_readings] as baseline_levels,
    from _matches(pairs)
)

select
    * exclude (is_rate, shared, readings, baseline_readings, levels, baseline_levels),
    len(levels) as repeats,
    len(baseline_levels) as baseline_repeats,
    _centre(readings, on_logs) as value,
    _centre(baseline_readings, on_logs) as baseline_value,
    if(on_logs, ln(value) - ln(baseline_value), value - baseline_value) as difference,
    -- Pairs have one variance, that of their differences, which lacks whatever slowed both sides of a repeat.
    -- With no variance, a figure gets no test.
    case
        when saw_different_samples then null
        when is_paired then list_var_samp([pair[1] - pair[2] for pair in list_zip(levels, baseline_levels)])
        else list_var_samp(levels)
    end as variance,
    if(is_paired, 0, list_var_samp(baseline_levels)) as baseline_variance,
from scaled
