-- One row per pair whose case no longer reports some figures of its baseline. A missing figure could hide any drop.
create macro _vanished(pairs) as table
select pair.case_key, string_agg(concat_ws(': ', nullif(series, ''), metric), ', ' order by series, metric) as figures
from query_table(pairs) as pair
join _evidence as base on (base.run_id, base.case_key) = (baseline_run_id, baseline_key)
anti join _evidence as own
    on (own.run_id, own.case_key, own.series) = (pair.run_id, pair.case_key, base.series)
    and (own.metric = base.metric or (own.speed_rank is not null and base.speed_rank is not null and not base.is_own))
where changes is null and better is not null and not is_by_product
    and (base.run_id, base.case_key, series) not in (
        select (run_id, case_key, unnest(optional_series)) from _traits join trials using (run_id, trial_id)
    )
    -- A suite says itself why a benchmark has no figure.
    and (base.run_id, base.case_key, series) not in (select (run_id, case_key, series) from _benchmarks)
group by pair.case_key
