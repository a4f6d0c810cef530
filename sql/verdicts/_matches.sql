-- One row per pair, series and metric, with the readings of both sides.
-- Within a run, the cases of a repeat ran back to back. Then only the repeats that both have count, in the same order.
create macro _matches(pairs) as table
with evidence as (from _evidence)

select
    own.run_id,
    own.case_key,
    own.series,
    own.metric,
    own.unit,
    own.better,
    baseline_run_id,
    baseline_key,
    is_extra,
    _is_speed(own.metric, own.unit) as is_speed,
    if(is_speed or own.speed_rank is not null, pair.machine_shift, null) as machine_shift,
    if(is_speed or own.speed_rank is not null, pair.held_up, null) as held_up,
    -- A speed does not depend on how long it was measured. A figure that Benchloom does not know may be a total.
    own.speed_rank is not null or own.metric like '%per_second' or coalesce(own.unit like '%/s', false) as is_rate,
    coalesce(
        pair.changes,
        if(own.run_id != base.run_id and own_code.version != base_code.version, 'the benchmark''s code changed', null),
        if(own.unit != base.unit, format('unit: {} → {}', base.unit, own.unit), null),
        if(is_rate or (own.is_known and not own.is_own), null, length_changes)
    ) as changes,
    -- A speed that a user reports need not restate the timed one.
    is_extra or own.is_by_product
        or coalesce(not own.is_own and own.speed_rank > min(own.speed_rank) over one_series, false) as by_product,
    -- A loss says as much about the samples as about the training.
    coalesce(own.seen != base.seen or own.seen_varies or base.seen_varies, false)
        or (own.metric = 'loss' and length_changes is not null) as saw_different_samples,
    list_sort(list_intersect(own.repeat_numbers, base.repeat_numbers)) as shared,
    own.run_id = base.run_id and len(shared) > 1 as is_paired,
    is_paired and own.is_sequential as is_sequential,
    if(is_paired, [own.readings[list_position(own.repeat_numbers, n)] for n in shared], own.readings) as readings,
    if(is_paired, [base.readings[list_position(base.repeat_numbers, n)] for n in shared], base.readings)
        as baseline_readings,
from query_table(pairs) as pair
join evidence as own using (run_id, case_key)
join evidence as base
    on (base.run_id, base.case_key, base.series, base.metric) = (baseline_run_id, baseline_key, own.series, own.metric)
left join _benchmarks as own_code
    on (own_code.run_id, own_code.case_key, own_code.series) = (own.run_id, own.case_key, own.series)
left join _benchmarks as base_code
    on (base_code.run_id, base_code.case_key, base_code.series) = (base.run_id, base.case_key, base.series)
window one_series as (partition by own.run_id, own.case_key, own.series)
