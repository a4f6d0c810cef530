"""Each step's table and notes, with its main settings and every figure that it has."""

from collections.abc import Iterator

from duckdb import DuckDBPyConnection

from benchloom._analysis.document import Block, Cell, Paragraph, Section, left_out
from benchloom._analysis.sorting import grouped, in_order
from benchloom._analysis.steps.table import MOST_PLACES, with_bars
from benchloom._analysis.stored import Figure
from benchloom._analysis.summary import Answer
from benchloom._analysis.words import joined
from benchloom._core.tables import Table
from benchloom._core.units import counted
from benchloom._store.typed import fetch_map

_MOST_ROWS, _FEWEST_ROWS_PER_STEP = 5000, 20
_ABOUT = (
    "Each figure is a mean over repeats, each in a fresh process, without warm-up. "
    "The interval says how well that mean is known. One repeat gives none."
)
_ARROWS: dict[str | None, str] = {"higher": " ↑", "lower": " ↓"}
_SETTINGS = """
    with settings as (
        select
            step,
            key,
            if(key = 'function', parse_filename(config ->> key), config ->> key) as given,
            if(key = 'batch_size' and given = 'auto', _batch_size(config, details)::varchar, null) as chosen,
        from trials,
            unnest(['model', 'tokenizer', 'function', 'precision', 'batch_size', 'nodes', 'gpus', 'ranks']) as keys(key)
    ),
    shared as (
        select step, key, if(min(chosen) = max(chosen), min(chosen) || ' (auto)', min(given)) as value
        from settings
        group by step, key
        having count(given) = count(*) and min(given) = max(given) and not (key in ('nodes', 'ranks') and value = '1')
    )
    select step, list(key || ': ' || value order by key in ('model', 'function') desc, key) from shared group by step
"""


def results(connection: DuckDBPyConnection, answer: Answer) -> list[Block]:
    settings = fetch_map(connection, str, list[str], _SETTINGS)
    figures = {own[0].step: own for own in grouped(answer.figures, lambda each: each.step)}
    most, sections = max(_FEWEST_ROWS_PER_STEP, _MOST_ROWS // (len(figures) or 1)), []
    for step in answer.steps:
        shared = joined(*settings.get(step.name, ()))
        blocks = [Paragraph(shared, "aside") if shared else None, step.table, *step.notes]
        every = [_every_figure(figures[step.name], most)] if step.name in figures else []
        sections.append(Section(step.title, [*filter(None, blocks), *every]))
    return [Paragraph(_ABOUT, "aside"), *sections] if sections else []


def _every_figure(figures: list[Figure], most: int) -> Section:
    rows = list(_representatives(figures))
    shown = rows[:most]
    cells = [
        (
            Cell(figure.label + _ARROWS.get(figure.better, ""), note=figure.metric * (figure.metric != figure.label)),
            figure.series,
            Cell(joined(figure.case, figure.node, figure.device), note=stands_for),
            value,
            figure.interval,
            figure.repeats,
        )
        for (figure, stands_for), value in zip(shown, with_bars([figure for figure, _ in shown]), strict=True)
    ]
    table = Table(["metric", "series", "case", "mean", "95% interval", "repeats"], cells, right=(3, 4, 5))
    blocks: list[Block] = [table.without_empty_columns(), *left_out(len(shown), len(rows), "show --all")]
    return Section(f"Every figure ({counted(len(rows), 'row')})", blocks, is_folded=True)


def _representatives(figures: list[Figure]) -> Iterator[tuple[Figure, str]]:
    """Of many nodes or GPUs, three stand for the rest, and say so."""
    for group in sorted(grouped(figures, lambda each: (each.metric, each.series, each.params)), key=_order):
        if len(group) <= MOST_PLACES:
            yield from ((each, "") for each in sorted(group, key=lambda each: in_order(each.place)))
        else:
            group.sort(key=lambda each: each.merit)
            names = ("worst", "middle", "best") if group[0].better else ("lowest", "middle", "highest")
            for index, name in zip((0, len(group) // 2, -1), names, strict=True):
                yield group[index], f"{name} of {len(group):,}"


def _order(group: list[Figure]) -> list[tuple[int, object]]:
    first = group[0]
    return in_order(
        not first.is_featured, first.priority is None, first.priority, first.metric, first.series, first.axes
    )
