"""The first rank starts the server, if the step has one. All ranks then share the load."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress

from benchloom._core.errors import ProgramError
from benchloom._core.meeting import RankLeftError
from benchloom._core.rows import Details, Metric, Row
from benchloom._core.trial import Trial
from benchloom.tasks.kinds.serving.checks import checks
from benchloom.tasks.kinds.serving.client import api_key
from benchloom.tasks.kinds.serving.config import RANDOM, Serving
from benchloom.tasks.kinds.serving.driver import Driver, Tallied
from benchloom.tasks.kinds.serving.load import Load
from benchloom.tasks.kinds.serving.probe import Probe
from benchloom.tasks.kinds.serving.prompts import Prompts, RandomPrompts
from benchloom.tasks.kinds.serving.search import CapacitySearch
from benchloom.tasks.kinds.serving.server import started


def serving(trial: Trial, config: Serving) -> Iterator[Row]:
    api_key(config)  # Bad input fails before a server takes minutes to start.
    prompts = prompts_of(trial, config)
    yield from prompts.facts()
    # All ranks learn of a fault together. The first reports it, as only that one can tell whether the server died.
    with suppress(RankLeftError, *([ProgramError] if trial.rank else [])):
        with nullcontext() if trial.rank or config.url else started(trial, config) as server:
            if server:
                yield Metric("startup_seconds", server.startup_seconds, unit="s", better="lower")
            url, prompts.salt = trial.gather((server.url if server else str(config.url), prompts.salt))[0]
            with Driver(trial, config, url, prompts) as driver:
                template_tokens = yield from Probe(driver, prompts, config, trial.world_size).run()
                yield Details({"has_server_metrics": driver.find_metrics()})
                tally = yield from _measure(driver, prompts, config)
            if not tally.answered:
                raise ProgramError(f"No request succeeded. {tally.commonest_error}")
        yield from checks(tally, config, template_tokens)


def prompts_of(trial: Trial, config: Serving) -> Prompts:
    if config.data == RANDOM and not config.trace:
        return RandomPrompts(trial, config)
    from benchloom.tasks.kinds.serving.chats import Chats  # Arrow is slow to import.
    from benchloom.tasks.kinds.serving.replay import Replay

    return (Replay if config.trace else Chats)(trial, config)


def _measure(driver: Driver, prompts: Prompts, config: Serving) -> Tallied:
    """By default each user warms up once, so that no measured request has to open a connection."""
    if warmup := max(config.users, 2) if config.warmup is None else config.warmup:
        yield from driver.run(Load(0, warmup, config.users))
    if config.is_search:
        return (yield from CapacitySearch(driver, prompts, config).run())
    if prompts.period:
        (requests, seconds), speed = prompts.period, float(config.speed)
        return (yield from driver.run(Load(1, requests, rate=speed * requests / seconds, speed=speed)))
    rate = float(config.rate) if config.rate else None
    load = Load(1, config.requests_at(rate, prompts.turns), config.users, rate, config.duration, config.think_time or 0)
    return (yield from driver.run(load))
