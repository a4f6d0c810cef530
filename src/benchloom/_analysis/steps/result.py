"""The sentence that gives a step's result. It claims a difference only where a verdict does."""

from collections import defaultdict

from benchloom._analysis import serving
from benchloom._analysis.steps.reading import Line, StepLines
from benchloom._analysis.stored import Lead
from benchloom._analysis.verdicts.rows import VerdictRow
from benchloom._campaign.cases import describe_params
from benchloom._core.units import counted, quantity, ratio

UNSURE = "could not tell"
_MOST_NAMED = 2
_PREDICATES = {
    "faster": "faster",
    "better": "better",
    "slower": "slower",
    "worse": "worse",
    "changed": "different",
    "same": "the same within {margin}",
    "incomparable": "not comparable",
}


def outcome(row: VerdictRow) -> str:
    return UNSURE if row.word in ("inconclusive", "no verdict") else row.word


def result(step: StepLines, leads: list[Lead], margin: float) -> str:
    lines, missing = step.measured, len(step.lines) - len(step.measured)
    if step.ranking:
        return " ".join(step.ranking.sentences)
    if not lines:
        return "Nothing was measured, so there is no result."
    compared = [(line, line.verdict) for line in lines if line.verdict]
    if step.table.is_of_suite and len(compared) > 1 and len({line.of.case for line, _ in compared}) == 1:
        text = _many_verdicts([(line.without_case, row) for line, row in compared], margin)
    elif len(compared) == 1:
        text = _one_verdict(_name(compared[0][0], lines), compared[0][1], margin)
    elif compared:
        text = ("" if step.has_loads else _best(lines)) + _many_verdicts(compared, margin)
    elif len(lines) == 1:
        text = (step.table.sentence and lines[0].filled(step.table.sentence)) or _lone_figure(lines[0])
    else:
        text = _furthest_behind(step, leads) or _range(lines)
    if step.has_loads:
        text = f"{text} {serving.conclusion(lines)}".rstrip()
    noun = "placement" if step.lines[0].of.node else "case"
    return f"{text} That leaves out {counted(missing, noun)} with no result." if missing else text


def _name(line: Line, lines: list[Line]) -> str:
    """Name a line by what tells it from the others."""
    parts = [line.of.case]
    if any(other.series != line.series for other in lines):
        parts.append(f"at {line.series}" if line.of.case and line.series else line.series)
    if line.score and any(other.score != line.score for other in lines):
        parts.append(f"in {line.score}" if any(parts) else line.score)
    return " ".join(filter(None, [*parts, line.of.place and f"on {line.of.place}"]))


def _best(lines: list[Line]) -> str:
    """Name the case with the best figure, and its lead, if all cases give the same figure and a verdict backs it."""
    figures = {(each.series, each.metric, each.place) for line in lines if (each := line.primary)}
    if len(figures) > 1 or "revision" in lines[0].of.axes:
        return ""
    best = max(lines, key=lambda line: line.primary.merit if line.primary else 0)
    opening = f"{best.of.case} measured best, at {_figure(best)}"
    if best.verdict and best.verdict.verdict == "faster":
        return f"{opening}. {_one_verdict('It', best.verdict, 0)} "
    rivals = [(line, line.verdict) for line in lines if line.verdict and line.verdict.baseline_params == best.of.axes]
    if rivals and all(row.verdict == "slower" for _, row in rivals):
        nearest, row = max(rivals, key=lambda each: each[0].primary.merit if each[0].primary else 0)
        return f"{opening}. {_one_verdict(nearest.of.case, row, 0)} "
    return ""


def _one_verdict(name: str, row: VerdictRow, margin: float) -> str:
    baseline, word = describe_params(row.baseline_params) or "the baseline", outcome(row)
    if word == UNSURE:
        return f"Could not tell whether {name} differs from {baseline}{_evidence(row)}. {_advice([row])}"
    if word == "same":
        return f"{name} is the same as {baseline}, within {_percent(margin)}{_evidence(row)}."
    link = "than" if word.endswith(("er", "worse")) else "from" if word == "changed" else "with"
    return f"{name} is {_PREDICATES[word]} {link} {baseline}{_evidence(row)}."


def _evidence(row: VerdictRow) -> str:
    if row.ratio is None:
        return ""
    ends = "" if row.ci_low is None else f" ({row.interval_name}: {row.interval})"
    return f": the ratio is {ratio(row.ratio)}{ends}"


def _many_verdicts(compared: list[tuple[Line, VerdictRow]], margin: float) -> str:
    lines, alike = [line for line, _ in compared], defaultdict(list)
    for line, row in compared:
        alike[outcome(row)].append(line)
    clauses = [
        f"{_some(alike[word], lines)} {'is' if len(alike[word]) == 1 else 'are'} "
        + predicate.format(margin=_percent(margin))
        for word, predicate in _PREDICATES.items()
        if word in alike
    ]
    sentences = [f"Against the baseline, {'; '.join(clauses)}."] if clauses else []
    if unsure := [row for _, row in compared if outcome(row) == UNSURE]:
        verb = "differs" if len(unsure) == 1 else "differ"
        sentences += [f"Could not tell whether {_some(alike[UNSURE], lines)} {verb} from the baseline."]
        sentences += [_advice(unsure)]
    return " ".join(sentences)


def _some(some: list[Line], lines: list[Line]) -> str:
    """Count them if they are many, or if their names have commas and so would run together."""
    if len(some) > (1 if len(some[0].of.axes) > 1 else _MOST_NAMED):
        return f"{len(some):,} of {len(lines):,} figures"
    return " and ".join(_name(line, lines) for line in some)


def _advice(rows: list[VerdictRow]) -> str:
    if all(row.saw_different_samples for row in rows):
        return "The cases saw different samples."
    if needed := max(row.repeats_needed or 0 for row in rows):
        doubt = "Among so many figures, that could be chance. " * any(row.may_be_chance for row in rows)
        return f"{doubt}Raise repeats to about {needed:,}."
    is_single = any(min(row.repeats, row.baseline_repeats) == 1 for row in rows)
    return "One repeat gives no interval, so raise repeats." if is_single else "Raise repeats."


def _lone_figure(line: Line) -> str:
    return f"{line.of.case or 'It'} measured {_figure(line)}{_ending([line])}"


def _ending(lines: list[Line]) -> str:
    is_single = all(line.primary and line.primary.repeats == 1 for line in lines)
    return ", in one repeat, which gives no interval." if is_single else "."


def _furthest_behind(step: StepLines, leads: list[Lead]) -> str | None:
    """Name the node or GPU that lags its peers most. Only `diagnose` judges whether that is a defect."""
    lines = {(line.of.case_key, line.series, line.primary.metric): line for line in step.lines if line.primary}
    for each in leads:
        if line := lines.get((each.case_key, each.series, each.metric)):
            what = ", ".join(filter(None, [each.case, each.series, line.score]))
            lag = f"{quantity(-100 * each.lead, digits=2)}% from the median{what and f' at {what}'}"
            finding = f"{each.place} is furthest behind, {lag}" if each.lead < 0 else "None is behind the median"
            return f"{finding}. `benchloom diagnose` judges the devices."
    return None


def _range(lines: list[Line]) -> str:
    primaries = [(line.primary, line) for line in lines if line.primary]
    ending = _ending(lines) + " No case was tested against another." * (len({line.of.params for line in lines}) > 1)
    if len({(primary.metric, primary.unit) for primary, _ in primaries}) > 1:
        return f"It measured {counted(len(lines), 'figure')}{ending}"
    low, high = (extreme(primaries, key=lambda each: each[0].value)[1] for extreme in (min, max))
    if _figure(low) == _figure(high):
        return f"Each measured {_figure(low)}{ending}"
    ends = (f"{_figure(line)} ({_name(line, lines)})" for line in (low, high))
    return f"It measured from {' to '.join(ends)}{ending}"


def _figure(line: Line) -> str:
    """Word the primary figure, with its name if no unit says what it is."""
    assert line.primary
    value = line.primary.worded
    if line.primary.metric == "median_seconds":
        return f"{value} an iteration"
    return value if line.primary.unit else f"{line.primary.label} = {value}"


def _percent(share: float) -> str:
    return f"{100 * share:g}%"
