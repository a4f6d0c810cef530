-- One row per run and pack case: what went in, how full the packs are, what that saves, and how long it took.
with stages as (
    select run_id, case_key, map_from_entries(list((series, value)) filter (series != '')) as stage
    from _pivot(['pack'], by_series := true)
    group by run_id, case_key
)

select
    run_id,
    names.* exclude (kind, node, device),
    value['samples_in']::bigint as samples_in,
    value['samples_packed']::bigint as samples_packed,
    value['samples_dropped']::bigint as samples_dropped,
    value['tokens']::bigint as tokens,
    value['tokens_dropped']::bigint as tokens_dropped,
    value['packs']::bigint as packs,
    value['lower_bound']::bigint as lower_bound,
    value['fill'] as fill,
    repeats,
    flags,
    packs / lower_bound - 1 as above_bound,
    1 - packs / value['greedy_packs'] as saving_over_greedy,
    1 - packs / samples_packed as saving_over_unpacked,
    value['samples_cut']::bigint as samples_cut,
    value['samples_broken']::bigint as samples_broken,
    value['tokens_in']::bigint as tokens_in,
    value['tokens_cut']::bigint as tokens_cut,
    stage['tokenize']['samples_per_second'] as tokenize_samples_per_second,
    stage['tokenize']['median_seconds'] as tokenize_seconds,
    stage['filter']['median_seconds'] as filter_seconds,
    stage['plan']['median_seconds'] as plan_seconds,
    stage['save']['median_seconds'] as save_seconds,
    case_key,
    (tokens_dropped + tokens_cut) / nullif(tokens_in, 0) as left_out_share,
from _pivot(['pack'])
join stages using (run_id, case_key)
