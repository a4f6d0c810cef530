"""A sequential test of whether 99% of a load's requests keep their limits.

It is Wald's test between a load at which 0.5% miss and one at which 2% do. However often it is asked, it passes the
second load with a chance of at most `error_rate`, if the misses are independent.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

ALLOWED_SHARE = 0.01
_GOOD, _BAD = ALLOWED_SHARE / 2, ALLOWED_SHARE * 2
# What one request adds to the log of the likelihood ratio if it keeps the limits, and what a miss takes away from that.
_FOR = math.log((1 - _GOOD) / (1 - _BAD))
_AGAINST = _FOR + math.log(_BAD / _GOOD)
_LONGEST_TEST = 24  # As a multiple of the shortest.
_SLOWEST_SHARE, _NEAR_SHARE = 0.1, 0.1
SMALLEST_CLUSTER, _LARGEST_CLUSTER = 5.0, 12


@dataclass(frozen=True)
class SequentialTest:
    error_rate: float

    @property
    def most_requests(self) -> int:
        """A load that is still undecided after these is too close to the limits to be trusted."""
        return _LONGEST_TEST * self.needed(0)

    def needed(self, misses: int, cluster: float = 1) -> int:
        """The fewest requests that pass with so many misses. A `cluster` of misses is one piece of evidence."""
        return math.ceil(max((cluster * self._bound + misses * _AGAINST) / _FOR, misses / ALLOWED_SHARE))

    def most_misses(self, requests: int, cluster: float = 1) -> int:
        """With more misses than these, so many requests fail."""
        return int((cluster * self._bound + requests * _FOR) / _AGAINST)

    @property
    def _bound(self) -> float:
        return -math.log(self.error_rate)


def cluster_size(strains: Sequence[float]) -> float:
    """How many requests a queue makes miss together, from each one's delay as a share of its limit, in order.

    Misses are too rare to show that, so the runs of the slowest tenth stand for them. If no request came near a limit,
    no queue is at work.
    """
    ranked = sorted(strains)
    if not ranked or ranked[-1] - ranked[0] < _NEAR_SHARE * (1 - ranked[0]):
        return 1
    slow = [strain > ranked[int((1 - _SLOWEST_SHARE) * (len(ranked) - 1))] for strain in strains]
    runs = sum(now > before for before, now in pairwise([False, *slow]))
    mean = sum(slow) / runs if runs else 1
    # Misses come in longer runs than slow requests do. benchmarks/capacity.py shows what this factor achieves.
    return min(SMALLEST_CLUSTER * mean, _LARGEST_CLUSTER)
