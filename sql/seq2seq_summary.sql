-- One row per run and seq2seq case: speed over the whole set, and quality.
select
    run_id,
    case_id,
    step,
    params,
    max(value) filter (metric = 'samples_per_second') as samples_per_second,
    max(ci_low) filter (metric = 'samples_per_second') as samples_per_second_low,
    max(ci_high) filter (metric = 'samples_per_second') as samples_per_second_high,
    max(value) filter (metric = 'tokens_per_second') as tokens_per_second,
    max(value) filter (metric = 'bleu') as bleu,
    max(value) filter (metric = 'rouge1') as rouge1,
    max(value) filter (metric = 'rouge2') as rouge2,
    max(value) filter (metric = 'rougeL') as rougeL,
    max(value) filter (metric = 'truncated_inputs')::bigint as truncated_inputs,
    max(value) filter (metric = 'truncated_outputs')::bigint as truncated_outputs,
    max(repeats) as repeats,
    list_sort(list_distinct(flatten(list(flags)))) as flags,
from summary
where kind = 'seq2seq'
group by run_id, case_id, step, params
