"""Writes a run's seq2seq cases as FastSeq's table."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection

from benchloom._campaign.cases import describe_params
from benchloom._core.errors import InputError
from benchloom._store.files import write_text

_COLUMNS = (
    "Util Model Task Split BatchSize Samples Tokens Bleu Rouge Loss Perplexity Runtime(seconds) "
    "Throughput(samples/s) Throughput(tokens/s)"
)
# FastSeq times its whole process, so here loading counts in the runtime and in both rates.
_ROWS = """
    with cases as (
        select
            case_key, step, params, placed_node, placed_device,
            min(coalesce(config ->> 'engine', 'transformers')) as engine,
            min(config ->> 'model') as model,
            min(config ->> 'task') as task,
            min(_batch_size(config, details)) as batch_size,
        from trials
        where kind = 'seq2seq'
        group by all
    )
    select
        cases.step, cases.params, placed_node, placed_device, cases.engine, cases.model, cases.task, split,
        coalesce(figures.batch_size, cases.batch_size) as size, samples, tokens, bleu, [rouge1, rouge2, rougeL],
        loss, perplexity, runtime_with_loading_seconds as runtime,
        samples / nullif(runtime, 0), tokens / nullif(runtime, 0),
    from cases
    left join seq2seq_summary as figures using (case_key)
    order by cases.step, cases.model, cases.engine, size, cases.params, placed_node, placed_device
"""
_SHOWN_AXES = ("engine", "model", "task", "batch_size")
_SETUP = slice(4, 9)  # From the engine to the batch size. Where two steps agree in these, their names tell them apart.


def write_fastseq(connection: DuckDBPyConnection, folder: Path) -> None:
    """Write `perf.tsv`. As in FastSeq's own table, a case that failed is a row of NA."""
    if not (rows := connection.execute(_ROWS).fetchall()):
        raise InputError("This run has no seq2seq step, and FastSeq's table holds nothing else. Name another run.")
    steps = defaultdict(set)
    for row in rows:
        steps[row[_SETUP]].add(row[0])
    lines = [_COLUMNS.split()]
    for row in rows:
        step, params, node, device, engine, *cells = row
        axes = {axis: value for axis, value in json.loads(params).items() if axis not in _SHOWN_AXES}
        rival = step if len(steps[row[_SETUP]]) > 1 else None
        traits = ", ".join(filter(None, [rival, describe_params(axes), node, device]))
        lines.append([_cell(f"benchloom+{engine}[{traits}]" if traits else f"benchloom+{engine}"), *map(_cell, cells)])
    write_text(folder / "perf.tsv", "".join("\t".join(line) + "\n" for line in lines))


def _cell(value: Any) -> str:
    match value:
        case None | "" | [None, None, None]:
            return "NA"
        case list():
            return "|".join(map(_cell, value))
        case float():
            return f"{value:.6g}"
        case str():
            # Scripts split these rows at any space, and a spreadsheet would run a formula or join quoted cells.
            word = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", "_", value.replace(", ", ","))
            return f"'{word}" if word.startswith(("=", "+", "-", "@", '"')) else word
    return str(value)
