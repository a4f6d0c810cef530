"""The inputs of one forward pass, with a count of the work in them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

IGNORE = -100  # The label of a token that is not in the loss.

Array = NDArray[Any]
Shape = tuple[int, ...]  # The lengths of a sample's texts: none for an image, and two for a source and its target.


class TokenRow(NamedTuple):
    """A row of tokens: one sample, or a pack of samples of these lengths."""

    input_ids: Array
    labels: Array
    lengths: list[int]


@dataclass
class Batch:
    inputs: dict[str, Any]
    shapes: Mapping[Shape, int]  # How many samples have each shape.
    tokens: int | None = None
    padded_tokens: int | None = None
    target_tokens: int | None = None

    @property
    def samples(self) -> int:
        return sum(self.shapes.values())

    @property
    def weight(self) -> int:
        """The number of terms that the model's loss is a mean of."""
        return self.samples if self.target_tokens is None else self.target_tokens

    def idle(self) -> "Batch":
        """Return a batch with the same inputs, in which everything counts as padding."""
        return Batch(self.inputs, {}, self.tokens and 0, self.padded_tokens, self.target_tokens and 0)

    def move(self, device: torch.device) -> None:
        self.change(lambda tensor: tensor.to(device, non_blocking=True))

    def change(self, function: Callable[[torch.Tensor], torch.Tensor]) -> None:
        for name, value in self.inputs.items():
            if isinstance(value, torch.Tensor):
                self.inputs[name] = function(value)


class Dataset(Protocol):
    """Rows, each a sample or a pack, that can be batched in any order."""

    rows: int
    samples: int
    largest: Shape  # No sample's texts are longer.
    costs: Array | None  # What attention costs for each row, if steps are to be made of like rows.

    def batch(self, rows: Array) -> Batch: ...


def pad(rows: Sequence[Array], filler: int) -> torch.Tensor:
    """Pad rows to the longest. Callers tell padding by length, since the end token may have the filler's id."""
    padded = np.full((len(rows), max(map(len, rows))), filler, np.int64)
    for slots, row in zip(padded, rows, strict=True):
        slots[: len(row)] = row
    return torch.from_numpy(padded)


def count_targets(labels: torch.Tensor) -> int:
    return int(np.count_nonzero(labels.numpy() != IGNORE))
