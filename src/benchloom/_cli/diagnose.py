"""`benchloom diagnose`. The functions that give verdicts return whether every node passed."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from benchloom._analysis.diagnosis.findings import COLUMNS, DEFECTIVE, Finding, as_table
from benchloom._analysis.diagnosis.of_run import run_findings, unfinished
from benchloom._analysis.expectations import NOT_JUDGED
from benchloom._analysis.markdown import markdown
from benchloom._analysis.sorting import in_order
from benchloom._analysis.superbench.findings import superbench_findings
from benchloom._analysis.superbench.results import Results as NodeResults
from benchloom._analysis.superbench.results import expected_keys, of_run
from benchloom._cli.options import Results, RowFormat, local
from benchloom._cli.output import Format, say, show
from benchloom._cli.terminal import draw_blocks
from benchloom._core.errors import InputError
from benchloom._core.paths import refuse_url
from benchloom._core.tables import Table
from benchloom._formats.superbench import summary, tables
from benchloom._formats.superbench.baseline import make_baseline, read_baseline
from benchloom._formats.superbench.results import read_results
from benchloom._formats.superbench.rules import Rule, idle_patterns, read_rules
from benchloom._formats.superbench.verdicts import judge
from benchloom._store import run_paths
from benchloom._store.files import results_folder, write_text
from benchloom._store.names import find_run


def diagnose(
    source: Annotated[str, typer.Argument(metavar="RUN_OR_FILE", help="A run, or SuperBench's results-summary.jsonl.")],
    rules: Annotated[
        Path | None, typer.Option(metavar="FILE", callback=local, help="SuperBench's diagnosis rules.")
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", callback=local, help="The baseline for the rules.")
    ] = None,
    all_nodes: Annotated[bool, typer.Option("--all", help="With --rules, list every node and value.")] = False,
    write_baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", callback=local, help="Write a baseline, and no verdict.")
    ] = None,
    summary_rules: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", callback=local, help="SuperBench's summary rules, which choose the keys to summarise."
        ),
    ] = None,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    if write_baseline:
        return _write_baseline(source, results, write_baseline, rules, summary_rules, baseline)
    if (summary_rules and rules) or (not rules and (baseline or all_nodes)):
        raise InputError("--baseline and --all need --rules. With --summary-rules, --rules needs --write-baseline.")
    if summary_rules:
        return _summarise(source, results, summary_rules, format)
    if rules:
        passed = _apply_rules(source, results, rules, baseline, format, all_nodes=all_nodes)
    else:
        passed = _compare_devices(source, results, format)
    raise typer.Exit(0 if passed else 1)


def _compare_devices(source: str, results: str | None, format: Format) -> bool:
    run = _run(source, results)
    found = run_findings(run) if run else superbench_findings(read_results(Path(source)))
    findings = sorted(set(found), key=lambda finding: in_order(*finding))
    if not format.is_for_people:
        show(Table(COLUMNS, [[getattr(each, name) for name in COLUMNS] for each in findings]), format)
    elif findings and format == Format.markdown:
        sys.stdout.write(markdown([as_table(findings, with_uuids=True)]))
    elif findings:
        draw_blocks([as_table(findings)], sys.stdout)
    unjudged = [finding for finding in findings if finding.verdict == NOT_JUDGED]
    return _conclude([finding for finding in findings if finding.verdict == DEFECTIVE], unjudged)


def _summarise(source: str, results: str | None, rules: Path, format: Format) -> None:
    values, summary_rules = _values(_run(source, results), source), read_rules(rules, for_summary=True)
    table = summary.summary_table(values, summary_rules)
    if format == Format.markdown:
        sys.stdout.write(summary.as_markdown(table))
    else:
        show(table, format)
    _name_idle(summary_rules, values)


def _apply_rules(
    source: str, results: str | None, rules: Path, baseline: Path | None, format: Format, *, all_nodes: bool
) -> bool:
    run = _run(source, results)
    values = _values(run, source)
    verdicts = judge(values, judging := read_rules(rules), read_baseline(baseline) if baseline else {})
    defects = [Finding(DEFECTIVE, each.node, None, None, "") for each in verdicts if each.categories]
    if all_nodes:
        show(tables.all_nodes_table(verdicts, values), format)
    elif not format.is_for_people:
        show(tables.defects_table(verdicts, as_array=format == Format.json), format)
    elif defects:
        show(tables.reading_table(verdicts), format)
    _name_idle(judging, values)
    return _conclude(defects + (unfinished(run) if run else []))


def _write_baseline(
    source: str, results: str | None, path: Path, rules: Path | None, summary_rules: Path | None, earlier: Path | None
) -> None:
    """Write a baseline. An `earlier` one keeps the keys that the results lack, and only its file may be replaced."""
    kept = read_baseline(earlier) if earlier else {}
    if os.path.lexists(path) and not (earlier and path.resolve() == earlier.resolve()):
        raise InputError(f"{path} exists. Choose another name, or update it by giving it as --baseline too.")
    if rules and not summary_rules:
        raise InputError("For a baseline, --rules needs --summary-rules. With neither, each key gets its median.")
    values = _values(_run(source, results), source)
    judging = read_rules(rules) if rules else []
    baseline = make_baseline(values, judging, read_rules(summary_rules, for_summary=True) if summary_rules else [])
    try:
        write_text(path, json.dumps(kept | baseline, indent=2, sort_keys=True) + "\n")
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
    say(f"{path} has a baseline for {len(baseline)} key(s), from {len(values)} node(s).")


def _run(source: str, results: str | None) -> Path | None:
    """Return the folder of the run that `source` names, or None if it names a file."""
    refuse_url(source)
    if os.path.isfile(source):
        return None
    if run_paths.is_run(source):
        return Path(source)
    if "/" in source or source.endswith((".jsonl", ".json")):
        raise InputError(f"There is no file {source}. Give SuperBench's results-summary.jsonl, or a run.")
    return find_run(results_folder(results), source)


def _values(run: Path | None, source: str) -> NodeResults:
    return of_run(run) if run else read_results(Path(source))


def _name_idle(rules: list[Rule], values: NodeResults) -> None:
    for rule, pattern in idle_patterns(rules, expected_keys(values)):
        say(f"Rule {rule.name} may be at fault: {pattern} matches no key of any node. Mend it, or run that benchmark.")


def _conclude(defects: list[Finding], unjudged: Sequence[Finding] = ()) -> bool:
    for detail in dict.fromkeys(each.detail for each in defects if not each.node):
        say(f"Not a pass: {detail}")
    if nodes := sorted({each.node for each in defects if each.node}):
        say(f"Defective: {', '.join(nodes)}")
    for node, device, uuid in sorted({(each.node, each.device, each.uuid) for each in defects if each.uuid}):
        say(f"On {node}, {device} is {uuid}")
    if unjudged:
        first = ": ".join(filter(None, [unjudged[0].check, unjudged[0].detail]))
        say(f"Not judged: {first}." + (f" The table has {len(unjudged) - 1} more such." if unjudged[1:] else ""))
    elif not defects:
        say("No defect was found.")
    return not defects
