-- One row per trial: what readers must know of its kind. Release 0.1.0 stored none, so its kinds are listed here.
with release_0_1 (kind, traits) as (
    values
        ('infer', '{"percentiles": true}'),
        ('pack', '{"by_products": ["cache"], "optional_series": ["tokenize"], "output_neutral_keys": ["workers", "cache"]}'),
        ('python', '{"code_keys": ["function"], "own_metrics": true}'),
        ('seq2seq', '{"by_products": ["tokens_per_second"]}'),
        ('train', '{"percentiles": true, "trains": true, "neutral_keys": ["timeout", "retries", "expect", "spread", "price_per_gpu_hour", "must_fit"]}')
)

select
    run_id,
    trial_id,
    case_id,
    coalesce(trial.traits, release_0_1.traits, '{}')::json as declared,
    coalesce((declared ->> 'percentiles')::boolean, false) as percentiles,
    -- What it reports is the user's own, so it always gets a verdict, whatever its name.
    coalesce((declared ->> 'own_metrics')::boolean, false) as own_metrics,
    -- It steps through a data set, so it has epochs, and its loss depends on the samples.
    coalesce((declared ->> 'trains')::boolean, false) as trains,
    -- Its step is set up for lockstep, so it is judged by total time.
    coalesce((declared ->> 'is_paired')::boolean, false) as is_paired,
    declared ->> '$.by_products[*]' as by_products,
    -- These series may be absent from a sound run.
    declared ->> '$.optional_series[*]' as optional_series,
    coalesce(nullif(declared ->> '$.neutral_keys[*]', []), ['timeout', 'retries', 'expect', 'spread']) as neutral_keys,
    -- These keys do not change the output that other steps use.
    declared ->> '$.output_neutral_keys[*]' as output_neutral_keys,
    -- These keys are FILE.py:NAME or a suite, whose code is what two runs compare.
    declared ->> '$.code_keys[*]' as code_keys,
    kind = 'torchbench' as has_no_peers,  -- Its files are of one machine.
from stored.trials as trial
left join release_0_1 using (kind)
