-- One row per run, train case and placement: steady-state speed, step times, memory, loss, and an epoch's time and cost.
with refusals as (
    select run_id, case_key, max(details ->> 'not_saved') as not_saved from trials where kind = 'train' group by run_id, case_key
)

select
    run_id,
    names.* exclude (kind),
    value['samples_per_second'] as samples_per_second,
    value['tokens_per_second'] as tokens_per_second,
    low['tokens_per_second'] as tokens_per_second_low,
    high['tokens_per_second'] as tokens_per_second_high,
    value['median_seconds'] as median_seconds,
    value['p90_seconds'] as p90_seconds,
    value['p99_seconds'] as p99_seconds,
    value['padding_share'] as padding_share,
    value['data_share'] as data_share,
    value['rank_lag_seconds'] as rank_lag_seconds,
    value['peak_memory_bytes']::bigint as peak_memory_bytes,
    value['flops_per_second'] / 1e12 as tflops_per_second,
    value['mfu'] as mfu,
    value['loss'] as loss,
    value['held_out_loss'] as held_out_loss,
    repeats,
    flags,
    _batch_size(config, details) as batch_size,
    try_cast(details ->> 'trained_parameters' as bigint) as trained_parameters,
    value['epoch_seconds'] as epoch_seconds,
    epoch_seconds * price_per_second as epoch_cost,
    value['epoch_left_out_share'] as left_out_share,
    nullif(concat_ws(
        ' ',
        case
            -- Most steps that limit their data ask only for a speed.
            when price is null and (config ->> 'must_fit') is distinct from 'false' and held_out_loss is null then null
            when (config ->> 'data') = 'random' then 'The epoch is of random samples. Set data to get that of yours.'
            when (config ->> 'limit') is not null then 'The epoch has only the rows within limit.'
        end,
        case
            -- Rows that could not be tokenized add nothing to the share.
            when left_out_share = 0 then 'Packing dropped some rows of the data, and an epoch leaves them out.'
            when left_out_share > 0 then format(
                'Packing dropped or cut {}% of the data''s tokens, and an epoch leaves them out. Raise max_length.',
                case
                    when left_out_share < 0.01 then 'under 1'
                    when left_out_share > 0.99 then 'over 99'
                    else round(100 * left_out_share)::integer::varchar
                end
            )
        end,
        case
            when value['epoch_save_seconds'] is not null then null
            when not_saved is not null then 'No checkpoint could be saved, so an epoch leaves saving out. ' || not_saved
            -- A resume brought the price, or the first repeat failed.
            when (config ->> 'save') = 'auto' and (price is not null or (config ->> 'must_fit') = 'false')
                then 'No checkpoint was measured, so an epoch leaves saving out. Run the step again.'
        end
    ), '') as warning,
    value['epoch_save_seconds'] as epoch_save_seconds,
    value['epoch_saves']::bigint as epoch_saves,
    value['save_bytes']::bigint as save_bytes,
    value['save_pause_seconds'] as save_pause_seconds,
    value['save_complete_seconds'] as save_complete_seconds,
    value['save_slowdown_seconds'] as save_slowdown_seconds,
    case_key,
from _pivot(['train'])
join _prices using (run_id, case_id)
join refusals using (run_id, case_key)
