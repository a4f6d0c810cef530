-- One row per run, seq2seq case and placement: speed over the whole set and quality, beside its baseline.
with cases as (from _pivot(['seq2seq'])),

baselines as (select run_id, case_key as baseline_key, value['samples_per_second'] as baseline_speed from cases)

select
    run_id,
    names.* exclude (kind),
    coalesce(config ->> 'engine', 'transformers') as engine,
    config ->> 'model' as model,
    config ->> 'task' as task,
    details ->> 'split' as split,
    _batch_size(config, details) as batch_size,
    value['samples']::bigint as samples,
    value['tokens']::bigint as tokens,
    value['bleu'] as bleu,
    details ->> 'bleu_signature' as bleu_signature,
    value['rouge1'] as rouge1,
    value['rouge2'] as rouge2,
    value['rougeL'] as rougeL,
    value['rougeLsum'] as rougeLsum,
    value['loss'] as loss,
    value['perplexity'] as perplexity,
    value['runtime_seconds'] as runtime_seconds,
    runtime_seconds + value['loading_seconds'] as runtime_with_loading_seconds,
    value['waiting_seconds'] as waiting_seconds,
    value['samples_per_second'] as samples_per_second,
    low['samples_per_second'] as samples_per_second_low,
    high['samples_per_second'] as samples_per_second_high,
    value['tokens_per_second'] as tokens_per_second,
    baseline_case_id,
    samples_per_second / baseline_speed as speedup,
    identical_share,
    value['truncated_inputs']::bigint as truncated_inputs,
    value['truncated_outputs']::bigint as truncated_outputs,
    repeats,
    flags,
    case
        when 'small-set' in flags
        then format('{} samples are too few to trust at this batch size. Give more data, or raise limit.', samples)
    end as warning,
    case_key,
from cases
left join baselines using (run_id, baseline_key)
left join _identical_outputs using (run_id, case_id)
