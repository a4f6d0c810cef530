"""Chooses the samples that `held_out` sets aside. The choice depends on nothing that a case is likely to vary."""

from collections.abc import Callable, Iterator
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from benchloom._core.errors import InputError
from benchloom.tasks.kinds.train.config import Tokens
from benchloom.tasks.models.batch import IGNORE, Array, TokenRow

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_AT_MOST_ONE_IN = 5


class Pool(NamedTuple):
    """Tokenized samples, end to end. `rows` has the number of each one's row in the user's data."""

    input_ids: Array
    labels: Array
    lengths: Array
    rows: Array

    def cutting(self, length: int) -> Callable[[int], TokenRow]:
        """Return a function that gives a sample's first `length` tokens."""
        starts = np.cumsum(self.lengths, dtype=np.int64) - self.lengths

        def cut(sample: int) -> TokenRow:
            kept = min(int(self.lengths[sample]), length)
            span = slice(starts[sample], starts[sample] + kept)
            labels = self.labels[span].copy()
            labels[:1] = IGNORE  # Nothing predicts a sample's first token.
            return TokenRow(self.input_ids[span], labels, [kept])

        return cut


def choose(pool: Pool, amount: int | Tokens, length: int) -> dict[int, TokenRow]:
    """Return the held-out samples by their rows, each cut to `length`."""
    candidates = _candidates(pool, length)
    chosen = list(islice(candidates, amount)) if isinstance(amount, int) else _holding(amount.tokens, candidates)
    if not chosen:
        raise InputError(f"No sample has a target within its first {length} tokens to hold out. Raise held_out_length.")
    if isinstance(amount, int) and len(chosen) < amount:
        raise InputError(
            f"held_out is {amount}, but the data has only {len(chosen)} different sample(s) with a target within the "
            f"first {length} tokens. Lower held_out."
        )
    return dict(sorted(chosen, key=itemgetter(0)))


def copies(pool: Pool, held_out: list[TokenRow], length: int) -> list[int]:
    """The samples of the pool whose first `length` tokens are those of a held-out sample."""
    texts, cut = {sample.input_ids.tobytes() for sample in held_out}, pool.cutting(length)
    as_long = np.isin(np.minimum(pool.lengths, length), [len(sample.input_ids) for sample in held_out])
    return [sample for sample in np.flatnonzero(as_long).tolist() if cut(sample).input_ids.tobytes() in texts]


def _holding(tokens: int, candidates: Iterator[tuple[int, TokenRow]]) -> list[tuple[int, TokenRow]]:
    """The first candidates that hold so many tokens, but at most a fifth of them, however many copies each has."""
    chosen = []
    for row, sample in candidates:
        chosen.append((row, sample))
        if (tokens := tokens - len(sample.input_ids)) <= 0:
            break
    seen = len(chosen) + sum(1 for _ in islice(candidates, (_AT_MOST_ONE_IN - 1) * len(chosen)))
    return chosen[: max(1, seen // _AT_MOST_ONE_IN)]


def _candidates(pool: Pool, length: int) -> Iterator[tuple[int, TokenRow]]:
    """Yield each different sample that has a target. However many are taken, they are spread evenly over the rows."""
    cut, texts = pool.cutting(length), set()
    for sample in np.argsort((pool.rows.astype(np.uint64) + np.uint64(1)) * _GOLDEN_RATIO, kind="stable"):
        tokens = cut(sample)
        if (tokens.labels != IGNORE).any() and (text := tokens.input_ids.tobytes()) not in texts:
            texts.add(text)
            yield int(pool.rows[sample]), tokens
