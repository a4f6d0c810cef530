"""Reads SuperBench's results by node as a run, with a trial for each benchmark, model, node and rank."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchloom._analysis.superbench.keys import SuperBenchKey, parse_key
from benchloom._analysis.superbench.results import Results
from benchloom._core.rows import Metric
from benchloom._formats.foreign import ForeignRun, ForeignTrial, as_number, time_of, with_failures


def as_run(source: Path, results: Results, infos: Mapping[str, Any], times: Sequence[str]) -> ForeignRun:
    """Make a run of the results. `times` are the starts and ends of its benchmarks, where they are known."""
    return ForeignRun(
        tool="superbench",
        campaign="superbench",
        source=source,
        content={node: {key: _essence(value) for key, value in values.items()} for node, values in results.items()},
        trials=[trial for node, values in results.items() for trial in _trials(node, values)],
        started_at=time_of(source, sorted(times)),
        ended_at=time_of(source, sorted(times, reverse=True)),
        nodes={node: infos.get(node, {}) for node in results},
        placed=True,
    )


def _essence(value: Any) -> Any:
    """Make every number a float, so that a run keeps its id after a tool such as jq has written 1.0 as 1."""
    return value if (number := as_number(value)) is None else number


def _trials(node: str, values: Mapping[str, Any]) -> Iterator[ForeignTrial]:
    groups: dict[tuple[str, str, str | None], dict[str, SuperBenchKey]] = defaultdict(dict)
    codes: dict[tuple[str, str], dict[str | None, Any]] = defaultdict(dict)
    for text, value in values.items():
        key = parse_key(text)
        groups[key.benchmark, key.model, key.rank][text] = key
        if key.metric == "return_code" and value is not None:
            codes[key.benchmark, key.model][key.rank] = value
    for (benchmark, model, rank), keys in groups.items():
        reported = {text: values[text] for text in keys}
        trial = ForeignTrial(benchmark, {"model": model} if model else {}, reported, node, rank)
        trial.status, trial.error = _outcome(codes[benchmark, model], rank)
        trial.units = {text: unit for text, key in keys.items() if (unit := key.own_unit)}
        figures = [(key, values[text]) for text, key in keys.items() if key.metric != "return_code"]
        trial.metrics = list(_metrics(figures))
        yield from with_failures(trial, {key.metric: value for key, value in figures if isinstance(value, str)})


def _outcome(codes: Mapping[str | None, Any], rank: str | None) -> tuple[str, str | None]:
    """Return a trial's status and error. A code with no rank counts for every rank, and a trial with none needs all."""
    relevant = [code for of, code in codes.items() if code != 0 and (of == rank or None in (of, rank))]
    if not relevant:
        return "ok", None
    code = min(relevant, key=lambda code: code == 34)
    return "unsupported" if code == 34 else "timeout" if code == 124 else "failed", f"Return code {code}."


def _metrics(figures: Iterable[tuple[SuperBenchKey, Any]]) -> Iterator[Metric]:
    """Average the runs of a `run_count` into one figure. They share a process, so they are not repeats."""
    runs = defaultdict(list)
    for key, value in figures:
        if (number := as_number(value)) is not None:
            runs[key._replace(divisor=1)].append(number / key.divisor)
    for key, numbers in runs.items():
        yield Metric(key.metric, sum(numbers) / len(numbers), unit=key.unit, better=key.better)
