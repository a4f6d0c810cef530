"""Blames the bad pairs of `screened-pairs` on the nodes, groups or links between groups that explain them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from benchloom._analysis.diagnosis.findings import DEFECTIVE, WARNING, Finding, check_name
from benchloom._analysis.diagnosis.outliers import Reading
from benchloom._campaign.pairing import Pair, Tried, pair_named, sound_nodes
from benchloom._store.typed import JsonObject, fetch, fetch_map

_CASES = """
    select
        case_id, step, params, min(config ->> 'group_by') as label,
        list((placed_node, status in ('ok', 'failed', 'timeout')))
            filter (len(placed_nodes) > 1 and status != 'cancelled') as trials,
    from _last_trials where (config ->> 'placement') = 'screened-pairs' group by case_id, step, params
"""
_LEAST_GROUPS_APART = 3


class _Case(NamedTuple):
    case_id: str
    step: str
    params: str
    label: str | None
    trials: list[tuple[str, bool]] | None  # Each one's pair, and whether it ran.


@dataclass
class Screen:
    """The pairs of one case."""

    family: str
    groups: Mapping[str, str]  # Each node's, as LABEL=VALUE, or empty.
    ran: Mapping[Pair, bool]
    bad: dict[Pair, Finding] = field(default_factory=dict)

    @property
    def tried(self) -> Tried:
        return {pair: pair not in self.bad if ran else None for pair, ran in self.ran.items()}

    def note(self, finding: Finding) -> bool:
        """Record the finding if it is a defect of one of these pairs, and return whether it is."""
        pair, is_own = pair_named(finding.node), f"{finding.check} ".startswith(f"{self.family} ")
        if is_defect := is_own and finding.verdict == DEFECTIVE and self.ran.get(pair, False):
            self.bad.setdefault(pair, finding)
        return is_defect

    def findings(self) -> Iterator[Finding]:
        """Explain each bad pair once: by a whole group, a node, a group's links, one link, or else the pair itself."""
        left, culprits = dict(self.bad), self._culprits()
        causes = [*self._slow_groups(culprits), *self._slow_nodes(culprits), *self._slow_links(culprits)]
        for name, words, pairs in causes:
            if own := [left.pop(pair) for pair in pairs if pair in left]:
                yield own[0]._replace(node=name, detail=f"{words}, as in {own[0].node}: {own[0].detail}")
        sound = sound_nodes(self.tried)
        for pair, finding in left.items():
            excused = finding.fleet is not None and sound.issuperset(pair)
            excuse = "but each of the two is sound with another node. To try every link, use each-pair"
            yield finding._replace(verdict=WARNING, detail=f"{finding.detail}, {excuse}") if excused else finding

    def _culprits(self) -> set[str]:
        """The nodes that were never in a sound pair, and were in several bad pairs with sound partners."""
        sound = sound_nodes(self.tried)
        counts = Counter(node for pair in self.bad if sound.intersection(pair) for node in pair)
        return {node for node, count in counts.items() if count > 1} - sound

    def _slow_nodes(self, culprits: set[str]) -> Iterator[tuple[str, str, list[Pair]]]:
        for node in sorted(culprits):
            pairs = [pair for pair in self.bad if node in pair]
            yield node, f"with all {len(pairs)} of its partners", pairs

    def _slow_groups(self, culprits: set[str]) -> Iterator[tuple[str, str, list[Pair]]]:
        links, tested = self._links(culprits), {node for pair in self.ran for node in pair}
        for group in sorted(set(self.groups.values()) - {""}):
            members = {node for node in tested if self.groups[node] == group}
            if len(members) > 1 and members <= culprits:
                yield (
                    group,
                    f"all {len(members)} of its nodes",
                    [pair for pair in self.bad if members.intersection(pair)],
                )
            elif len(pairs := links.get((group, group), [])) > 1 and self.bad.keys() >= set(pairs):
                yield group, f"all {len(pairs)} pairs within it", pairs

    def _slow_links(self, culprits: set[str]) -> Iterator[tuple[str, str, list[Pair]]]:
        links = {link: pairs for link, pairs in self._links(culprits).items() if link[0] != link[1]}
        slow = {link: pairs for link, pairs in links.items() if self.bad.keys() >= set(pairs)}
        every = Counter(group for link in links for group in link)
        for group, count in Counter(group for link in slow for group in link).most_common():
            if count > max(1, every[group] / 2):
                own = [pair for link, pairs in slow.items() if group in link for pair in pairs]
                yield group, f"with {count} of {every[group]} other groups", own
        for link, pairs in slow.items():
            yield "+".join(link), f"in all {len(pairs)} pair(s) across the link", pairs

    def _links(self, culprits: set[str]) -> dict[Pair, list[Pair]]:
        """The pairs that ran and have no culprit, by their two groups."""
        links = defaultdict(list)
        for pair, ran in self.ran.items():
            if ran and culprits.isdisjoint(pair):
                one, other = sorted(self.groups[node] for node in pair)
                links[one, other].append(pair)
        return links


def screens(connection: DuckDBPyConnection) -> dict[str, Screen]:
    """A `Screen` for each case with `screened-pairs`, by its id. No bad pairs are noted in it yet."""
    found, nodes = {}, fetch_map(connection, str, JsonObject, "select node, info -> 'labels' from nodes")
    for case_id, step, params, label, trials in fetch(connection, _Case, _CASES):
        groups = {node: f"{label}={labels.get(label)}" if label else "" for node, labels in nodes.items()}
        ran: dict[Pair, bool] = {}
        for name, has_run in trials or ():
            ran[pair_named(name)] = has_run or ran.get(pair_named(name), False)
        found[case_id] = Screen(check_name(step, params), groups, ran)
    return found


def by_reach(readings: Iterable[Reading], found: Iterable[Screen]) -> Iterator[Reading]:
    """Put the pairs that cross groups into a peer group of their own, if there are several such links.

    They may be slower by design.
    """
    apart = {each.family: each.groups for each in found if len(set(each.groups.values())) >= _LEAST_GROUPS_APART}
    for reading in readings:
        groups = apart.get(reading.family)
        is_across = groups and len({groups[node] for node in pair_named(reading.node)}) > 1
        yield reading._replace(model=f"{reading.model}, across groups") if is_across else reading
