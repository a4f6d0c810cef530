"""The first rank starts the server, if the step has one. All ranks then share the load."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress

from benchloom._core.errors import ProgramError
from benchloom._core.rows import Flag, Metric, Row
from benchloom._core.trial import Trial
from benchloom.tasks.kinds.serving.checks import checks
from benchloom.tasks.kinds.serving.client import api_key
from benchloom.tasks.kinds.serving.config import Serving
from benchloom.tasks.kinds.serving.driver import Driver, Tallied
from benchloom.tasks.kinds.serving.load import Load
from benchloom.tasks.kinds.serving.probe import Probe
from benchloom.tasks.kinds.serving.prompts import Prompts
from benchloom.tasks.kinds.serving.search import search
from benchloom.tasks.kinds.serving.server import started
from benchloom.tasks.kinds.serving.team import RankLeftError, Team


def serving(trial: Trial, config: Serving) -> Iterator[Row]:
    api_key(config)  # Bad input fails before a server takes minutes to start.
    prompts = Prompts(trial, config)
    if prompts.broken_rows:
        yield Flag("broken-rows")
    # All ranks learn of a fault together. The first reports it, as only that one can tell whether the server died.
    with Team(trial) as team, suppress(RankLeftError, *([ProgramError] if trial.rank else [])):
        with nullcontext() if trial.rank or config.url else started(trial._site, config) as server:
            if server:
                yield Metric("startup_seconds", server.startup_seconds, unit="s", better="lower")
            url = team.gather(server.url if server else config.url)[0]
            with Driver(trial, config, team, url, prompts) as driver:
                template_tokens = yield from Probe(driver, prompts, config, trial.world_size).run()
                tally = yield from _measure(driver, config)
            if not tally.answered:
                raise ProgramError(f"No request succeeded. {tally.chief_error}")
        yield from checks(tally, config, template_tokens)


def _measure(driver: Driver, config: Serving) -> Tallied:
    """By default each user warms up once, so that no measured request has to open a connection."""
    users = config.concurrency or 1
    if warmup := max(users, 2) if config.warmup is None else config.warmup:
        yield from driver.run(Load(0, warmup, users))
    if config.rate == "auto":
        return (yield from search(driver, config))
    return (yield from driver.run(Load(1, config.requests_at(config.rate), users, config.rate, config.duration)))
