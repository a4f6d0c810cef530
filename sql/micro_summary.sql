-- One row per run, microbenchmark case and series.
select
    run_id,
    case_id,
    step,
    kind,
    params,
    node,
    device,
    series,
    max(value) filter (metric = 'median_seconds') as median_seconds,
    max(value) filter (metric = 'flops_per_second') as flops_per_second,
    max(ci_low) filter (metric = 'flops_per_second') as flops_per_second_low,
    max(ci_high) filter (metric = 'flops_per_second') as flops_per_second_high,
    max(repeats) as repeats,
    list_sort(list_distinct(flatten(list(flags)))) as flags,
from summary
where kind not in ('pack', 'train', 'infer', 'seq2seq', 'python')
group by run_id, case_id, step, kind, params, node, device, series
