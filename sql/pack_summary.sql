-- One row per run and pack case: what went in, and how full the packs are.
select
    run_id,
    case_id,
    step,
    params,
    max(value) filter (metric = 'samples_in')::bigint as samples_in,
    max(value) filter (metric = 'samples_packed')::bigint as samples_packed,
    max(value) filter (metric = 'samples_dropped')::bigint as samples_dropped,
    max(value) filter (metric = 'tokens')::bigint as tokens,
    max(value) filter (metric = 'tokens_dropped')::bigint as tokens_dropped,
    max(value) filter (metric = 'packs')::bigint as packs,
    max(value) filter (metric = 'lower_bound')::bigint as lower_bound,
    max(value) filter (metric = 'fill') as fill,
    max(repeats) as repeats,
    list_sort(list_distinct(flatten(list(flags)))) as flags,
from summary
where kind = 'pack'
group by run_id, case_id, step, params
