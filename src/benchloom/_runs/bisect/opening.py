"""Starts a search or finds the one to resume, and checks it as far as that needs no cluster."""

import json
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path

from benchloom._campaign.repository import Commit
from benchloom._campaign.secrets import masked_pairs, with_secrets_again
from benchloom._core.errors import InputError
from benchloom._runs.bisect.probes import Probes
from benchloom._runs.bisect.range import Range, repository_for
from benchloom._runs.origin import Order
from benchloom._services.embedded import existing_ray
from benchloom._store.files import write_text
from benchloom._store.run_paths import BISECTIONS
from benchloom._store.writer import check_writable


def opened_range(
    campaign: str | None,
    good: str | None,
    bad: str | None,
    settings: list[str],
    tags: list[str],
    ray: str | None,
    results: Path,
    *,
    margin: float | None = None,
    resume: bool = False,
) -> Range:
    """Both ends of the range have been planned and built, and a resume will find it."""
    order = Order(campaign or "", settings, str(Path.cwd()), ray, margin=margin)
    if resume:
        asked = _continued(_search_to_resume(results, order, good, bad), order, tags)
    elif campaign and good:
        commits = repository_for(order).history(good, bad or "HEAD")
        asked = Range(f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}", order, commits, tags, existing_ray(ray), results)
    else:
        raise InputError("Name a campaign and a --good revision, or go on with the last search with --resume.")
    Probes(asked).next_request(asked.request(asked.commits[0], asked.commits[-1]))
    _save(asked)
    return asked


def _search_to_resume(results: Path, order: Order, good: str | None, bad: str | None) -> Range:
    """The newest search, or with `good` or `bad` the newest of that range."""
    if not (files := sorted((results / BISECTIONS).glob("[!.]*.json"), reverse=True)):
        raise InputError(
            f"There is no bisection to resume in {results}. Give --results, or start one without --resume."
        )
    newest = _load(files[0], results)
    if not (good or bad):
        return newest
    repository = repository_for(order if order.campaign else newest.order)
    commits = repository.history(good or newest.commits[0].hash, bad or "HEAD")
    if found := next((each for file in files if (each := _load(file, results)).commits == commits), None):
        return found
    raise InputError(
        f"No bisection in {results} went from {commits[0]} to {commits[-1]}. The last went from {newest.commits[0]} to "
        f"{newest.commits[-1]}. Resume that one without --good and --bad, or start a new one without --resume."
    )


def _continued(earlier: Range, given: Order, tags: list[str]) -> Range:
    if given.margin not in (None, earlier.order.margin):
        raise InputError("The bisection began with another margin. Leave --margin out, or start a new bisection.")
    order = replace(
        given if given.campaign else earlier.order,
        settings=with_secrets_again(earlier.order.settings, given.settings),
        ray=given.ray or earlier.order.ray,
        margin=earlier.order.margin,
    )
    ray = existing_ray(given.ray) if given.ray else existing_ray(None) or existing_ray(order.ray)
    return replace(earlier, order=order, tags=[*earlier.tags, *tags], ray=ray)


def _save(asked: Range) -> None:
    check_writable(asked.results)
    record = {
        "order": asdict(asked.order.without_secrets()),
        "commits": asked.commits,
        "tags": masked_pairs(asked.tags),
    }
    try:
        write_text(asked.results / BISECTIONS / f"{asked.search_id}.json", json.dumps(record))
    except OSError as error:
        raise InputError(f"Cannot write to {asked.results}: {error.strerror}. Give --results another folder.") from None


def _load(file: Path, results: Path) -> Range:
    try:
        record = json.loads(file.read_text("utf-8"))
        commits = [Commit(*each) for each in record["commits"]]
        return Range(file.stem, Order(**record["order"]), commits, record["tags"], None, results)
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"{file} is damaged: {error}. Delete it, or start a new bisection.") from None
