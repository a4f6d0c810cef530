-- One row per metric that Benchloom knows: what it means, in the order of importance. `name` is a pattern.
-- A series has one primary `speed`, the first that it has. Each `score` gets a verdict, and a `by-product` only explains.
-- A report leads with those that have a label. A kind's own metrics need no row here: `Metric` has `role` and `label`.
select unnest(rows, recursive := true), generate_subscripts(rows, 1) as place
from (
    select [
        {name: row[1], unit: row[2], better: row[3], role: row[4], label: row[5]} for row in [
            ['fill', null, 'higher', 'by-product', 'Share of the packs filled'],
            ['packs', null, 'lower', 'score', 'Packs'],
            ['max_rate_per_second', 'requests/s', 'higher', 'speed', 'Highest rate'],
            ['max_concurrency', 'users', 'higher', 'speed', 'Most users'],
            ['bus_bytes_per_second', 'B/s', 'higher', 'speed', 'Bus bandwidth'],
            ['tokens_per_second', 'tokens/s', 'higher', 'speed', 'Tokens per second'],
            ['samples_per_second', 'samples/s', 'higher', 'speed', 'Samples per second'],
            ['flops_per_second', 'FLOP/s', 'higher', 'speed', 'Arithmetic rate'],
            ['bytes_per_second', 'B/s', 'higher', 'speed', 'Bandwidth'],
            ['iteration_seconds', 's', 'lower', 'speed', 'Mean iteration time'],
            ['median_seconds', 's', 'lower', 'speed', 'Median iteration time'],
            ['requests_per_second', 'requests/s', 'higher', 'score', 'Requests per second'],
            ['goodput_per_second', 'requests/s', 'higher', 'score', 'Goodput'],
            ['ttft_p50_seconds', 's', 'lower', 'score', 'Median time to first token'],
            ['ttft_p99_seconds', 's', 'lower', 'score', 'p99 time to first token'],
            ['tpot_p50_seconds', 's', 'lower', 'score', 'Median time per output token'],
            ['tpot_p99_seconds', 's', 'lower', 'score', 'p99 time per output token'],
            ['latency_p50_seconds', 's', 'lower', 'score', 'Median latency'],
            ['latency_p99_seconds', 's', 'lower', 'score', 'p99 latency'],
            ['error_share', null, 'lower', 'score', 'Share of requests failed'],
            ['joules_per_token', 'J', 'lower', 'score', 'Energy per token'],
            ['max_speed', null, 'higher', 'by-product', null],
            ['mfu', null, 'higher', 'by-product', 'Share of peak FLOP/s (MFU)'],
            ['peak_memory_bytes', 'B', 'lower', 'score', 'Peak memory'],
            ['padding_share', null, 'lower', 'by-product', 'Share of padding'],
            ['epoch_seconds', 's', 'lower', 'by-product', 'Time of an epoch'],
            ['held_out_loss', null, 'lower', 'score', 'Held-out loss'],
            ['loss', null, 'lower', 'score', 'Loss'],
            ['bleu', null, 'higher', 'score', 'BLEU'],
            ['rouge1', null, 'higher', 'score', 'ROUGE-1'],
            ['rouge2', null, 'higher', 'score', 'ROUGE-2'],
            ['rougeL', null, 'higher', 'score', 'ROUGE-L'],
            ['rougeLsum', null, 'higher', 'score', null],
            ['(samples|tokens)_(dropped|cut|broken)|truncated_(in|out)puts', null, 'lower', 'score', null],
            ['(mean|p90|p99|max|rank_lag|loading|waiting|runtime)_seconds', 's', 'lower', 'by-product', null],
            ['data_share|perplexity|redone_batches', null, 'lower', 'by-product', null],
            ['(gap|first_answer)_p(50|99)_seconds', 's', 'lower', 'by-product', null],
            ['(good|cached|ideal_cached)_share', null, null, 'by-product', null],
            ['epoch_cost|cost_to_loss|cost_per_million_tokens', 'money', null, 'by-product', null],
            ['algorithm_bytes_per_second', 'B/s', 'higher', 'by-product', null],
            ['(samples|tokens)(_in|_packed|_reworded|_reasoning_hidden)?|lower_bound|greedy_packs', null, null, 'by-product', null],
            ['epoch_(flops|padded_tokens|samples|left_out_share|steps|saves)', null, null, 'by-product', null],
            ['(epoch_save|save_(pause|complete|slowdown))_seconds', 's', 'lower', 'by-product', null],
            ['save_bytes', 'B', null, 'by-product', null],
            ['(train|init)_.*|peak_.*_per_second|epoch|initial_held_out_loss|skipped_updates|hidden_share', null, null, 'by-product', null]
        ]
    ] as rows
)
