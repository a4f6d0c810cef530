-- One row per run, microbenchmark case, placement and series. `share_of_peak` is NULL where the peak is unknown.
select
    run_id,
    names.*,
    series,
    value['median_seconds'] as median_seconds,
    value['flops_per_second'] as flops_per_second,
    low['flops_per_second'] as flops_per_second_low,
    high['flops_per_second'] as flops_per_second_high,
    repeats,
    flags,
    value['bytes_per_second'] as bytes_per_second,
    value['algorithm_bytes_per_second'] as algorithm_bytes_per_second,
    value['bus_bytes_per_second'] as bus_bytes_per_second,
    coalesce(flops_per_second / value['peak_flops_per_second'], bytes_per_second / value['peak_bytes_per_second'])
        as share_of_peak,
    case_key,
from _pivot([
    'attention', 'burn', 'collective', 'gemm', 'kernel-launch', 'memory-bandwidth', 'overlap', 'sharding-matmul',
    'superbench', 'torchbench'
], by_series := true)
