"""Simulated `repeats: auto` and `bisect`, for verdicts.py. The widths of the intervals come from the views' own SQL."""

import math
from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np

from benchloom._analysis.bisection import Finding, Loss, Search, is_known_well
from benchloom._campaign.plan import FIRST_LOOK, SEQUENCE_VERSION
from benchloom._campaign.schema import Campaign
from benchloom._core.tables import Table
from benchloom._store.views import open_runs

MOST = Campaign.model_fields["max_repeats"].default
MARGIN = 0.02


class Machine(NamedTuple):
    noise: float  # The standard deviation of a pair's log ratio, apart from any drift.
    has_tails: bool = True  # A process's luck follows Student's t with 3 degrees of freedom, or else is normal.
    drifts: bool = False  # Its speed swings by 20% over 60 trials, and the sides run one after the other.

    def __str__(self):
        return f"{self.noise:.1%}, {'heavy tails' if self.has_tails else 'normal'}{', drift' * self.drifts}"

    def log_ratios(self, random, slowdowns):
        """By comparison and repeat."""
        shape = (len(slowdowns), MOST, 2)
        luck = random.standard_t(3, shape) / math.sqrt(3) if self.has_tails else random.normal(size=shape)
        levels = self.noise / math.sqrt(2) * luck
        if self.drifts:
            moments = 2 * np.arange(MOST)[:, None] + random.permuted(np.broadcast_to([0, 1], shape), axis=2)
            levels += math.log(1.2) / 2 * np.sin(2 * np.pi * (moments / 60 + random.random((len(slowdowns), 1, 1))))
        return np.log1p(slowdowns)[:, None] + np.diff(levels)[..., 0]


IN_LOCKSTEP = [Machine(noise, has_tails) for has_tails in (False, True) for noise in (0.007, 0.014, 0.02)]
APART = [Machine(noise, drifts=True) for noise in (0.014, 0.028, 0.042, 0.057, 0.071)]
MACHINES = [*IN_LOCKSTEP, Machine(0.04, has_tails=False), *APART[2::2]]


@cache
def reaches():
    """By the number of pairs, from 1: the standard errors on each side of the sequence."""
    query = """select _sequence(1, n, c2, discount).reach from range(1, $1 + 1) as pairs(n), _sequence_tunings
        where sequence_version = $2 order by n"""
    with open_runs([], only=["_sequence", "_sequence_tunings"]) as connection:
        return np.array(connection.execute(query, [MOST, SEQUENCE_VERSION]).fetchall(), dtype=float)[:, 0]


def intervals(ratios):
    """The mean and its half width after each repeat."""
    pairs = np.arange(1, MOST + 1)
    means = ratios.cumsum(-1) / pairs
    variances = ((ratios**2).cumsum(-1) - pairs * means**2) / np.maximum(pairs - 1, 1)
    return means, np.sqrt(np.maximum(variances, 0) / pairs) * reaches()


def verdicts(means, widths, margin=MARGIN):
    """As verdicts.sql gives them for a time. A test holds the two together."""
    low, high = math.log1p(-margin), math.log1p(margin)
    is_sure, is_same = abs(means) > widths, (means - widths >= low) & (means + widths <= high)
    return np.select(
        [is_same, is_sure & (means > high), is_sure & (means < low)], ["same", "slower", "faster"], "inconclusive"
    )


def automatic(ratios, margin=MARGIN):
    """Each comparison's last verdict, and the repeats that it took."""
    calls = verdicts(*intervals(ratios), margin)
    stops = (calls != "inconclusive") & (np.arange(1, MOST + 1) >= FIRST_LOOK)
    last = np.where(stops.any(1), stops.argmax(1), MOST - 1)
    return calls[np.arange(len(calls)), last], last + 1


def gate_table(comparisons=10_000):
    random, rows = np.random.default_rng(5), []
    for machine in MACHINES:
        same, barely, slow = (machine.log_ratios(random, np.full(comparisons, each)) for each in (0, 0.0201, 0.05))
        false = np.isin(automatic(same)[0], ["slower", "faster"]).mean(), (automatic(barely)[0] == "same").mean()
        rights = (automatic(same, 0.05), "same"), (automatic(same), "same"), (automatic(slow), "slower")
        settled = (f"{(calls == right).mean():.1%} in {np.median(repeats):g}" for (calls, repeats), right in rights)
        rows.append([str(machine), *(f"{share:.1%}" for share in false), *settled])
    return Table(["Noise", "False alarms", 'False "same"', "Same within 5%", "Same within 2%", "5% caught"], rows)


def bisection(random, machine, slowdowns, commits=64, broken=6):
    """How one search over commits with these planted slowdowns ends, and the repeats that it took."""
    shuffled = random.permutation(np.arange(1, commits - 1)).tolist()
    planted, skipped, repeats = dict(zip(shuffled, slowdowns, strict=False)), shuffled[::-1][:broken], 0

    def measure(span, is_enough):
        nonlocal repeats
        if span[1] in skipped:
            return None
        slowdown = math.prod(1 + each for commit, each in planted.items() if span[0] < commit <= span[1]) - 1
        means, widths = (each[0, FIRST_LOOK - 1 :] for each in intervals(machine.log_ratios(random, [slowdown])))
        losses = [Loss(mean, mean - width, mean + width) for mean, width in zip(means, widths, strict=True)]
        last = next((n for n, loss in enumerate(losses) if is_enough(loss)), len(losses) - 1)
        repeats += FIRST_LOOK + last
        return losses[last]

    def verdict(loss):
        return verdicts(np.array(loss.estimate), np.array(loss.high - loss.estimate)).item()

    whole = measure(
        (0, commits - 1),
        lambda loss: is_known_well(loss) if verdict(loss) == "slower" else verdict(loss) != "inconclusive",
    )
    if verdict(whole) != "slower":
        return "no search", repeats
    finding, spans = Search(measure, commits - 1, whole, MARGIN).run()
    if finding in (Finding.SPREAD, Finding.UNSURE):
        return finding.value, repeats
    [(before, after)] = spans
    if not any(before < commit <= after for commit in planted):
        return "innocent", repeats
    return "right" if finding == Finding.CULPRIT else "right, among broken ones", repeats


def bisection_table(searches=1000):
    outcomes, rows = ["right", "right, among broken ones", "spread", "unsure", "no search", "innocent"], []
    plans = {
        "one of 10%": [0.1],
        "one of 5%": [0.05],
        "two of 5%": [0.05] * 2,
        "twenty of 0.5%": [0.005] * 20,
        "none": [],
    }
    settings = [("lockstep", "one of 10%, in 16 commits", IN_LOCKSTEP, [[0.1], 16, 0])]
    for sides, machines in (("lockstep", IN_LOCKSTEP), ("apart", APART)):
        settings += [(sides, name, machines, [slowdowns]) for name, slowdowns in plans.items()]
    for sides, name, machines, history in settings:
        random = np.random.default_rng(6)
        found = (bisection(random, machines[n % len(machines)], *history) for n in range(searches))
        ends, repeats = zip(*found, strict=True)
        shares = (f"{Counter(ends)[each] / searches:.1%}" for each in outcomes)
        rows.append([sides, name, *shares, round(np.mean(repeats))])
    return Table(["Sides", "Planted", *outcomes, "Repeats"], rows)
