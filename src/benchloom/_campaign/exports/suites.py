"""Each revision runs the working tree's suite, so that an edit of a benchmark cannot read as a slowdown."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchloom._campaign.exports.checkouts import Checkout, Checkouts
from benchloom._campaign.schema import Campaign
from benchloom._campaign.source import Source
from benchloom._core.inputs import strings
from benchloom._core.kinds import KINDS
from benchloom._core.paths import Paths
from benchloom._core.suite import Suite


class NamedSuite(NamedTuple):
    checkout: Path
    name: Path  # In the checkout.
    config: type[Suite]

    def has(self, file: Path) -> bool:
        return self.config.owns(self.checkout / self.name, self.checkout / file)


def suites_of(campaign: Campaign, source: Source, checkouts: Checkouts) -> list[NamedSuite]:
    """The campaign's suites that the working tree has."""
    paths = Paths(source.folder, source.typed)
    return [
        NamedSuite(found[0].root, found[1], config)
        for text, config in _mentions(campaign)
        for path in filter(os.path.exists, paths.candidates(text))
        for found in map(checkouts.locate, {path, path.resolve()})  # git names a changed file without the link to it.
        if found and found[0] == checkouts[0]
    ]


def differing_files(suites: list[NamedSuite], checkout: Checkout, commit: str) -> list[Path]:
    """The suites' files that the working tree has added, changed or removed since the commit."""
    names = map(Path, checkout.repository.differing(commit)) if suites else ()
    return sorted({name for name in names if any(suite.has(name) for suite in suites)})


def _mentions(campaign: Campaign) -> Iterator[tuple[str, type[Suite]]]:
    for entry in campaign.steps.values():
        if entry.kind in KINDS and issubclass(config := KINDS[entry.kind].config, Suite):
            named = [each.get("suite") for each in (entry.model_extra or {}, entry.matrix, entry.without_gpus)]
            yield from ((text, config) for text in strings(named))
