"""What an engine takes and gives, and the baseline among them: plain `generate`."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Protocol, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import LogitsProcessor, LogitsProcessorList

from benchloom.tasks.decoding.settings import Settings
from benchloom.tasks.models.batch import IGNORE


@dataclass(frozen=True)
class SourceBatch:
    ids: Tensor  # Padded on the right.
    present: Tensor
    lengths: list[int] | None = None  # At which the outputs must end.


@dataclass(frozen=True)
class Generated:
    """One batch. A sequence runs from after the decoder's start token through the end token."""

    sequences: list[list[int]]
    slots: int | None
    unfinished: int  # Outputs that the length limit cut.
    flag: str | None = None  # For the trial, if this batch is timed.

    @classmethod
    def of(cls, rows: list[list[int]], slots: int | None, settings: Settings) -> Self:
        sequences = [until_end(row, settings.ends) for row in rows]
        forced = settings.options.get("forced_eos_token_id") is not None

        def is_cut(ids: list[int]) -> bool:
            return ids[-1] not in settings.ends or (forced and len(ids) == settings.max_new_tokens)

        return cls(sequences, slots, sum(is_cut(ids) for ids in sequences if ids))


class Engine(Protocol):
    @property
    def facts(self) -> dict[str, Any]:
        """How the engine decodes, if it has a choice."""
        return {}

    def prepare(self, batches: Iterable[tuple[int, int]]) -> None:
        """Get ready for batches with these numbers of sources and tokens. Reading `batches` tokenizes the corpus."""
        return

    def generate(self, batch: SourceBatch) -> Generated: ...

    def loss(self, batch: SourceBatch, labels: list[list[int]]) -> float:
        """The loss summed over all tokens of `labels`, in nats."""


class Plain(Engine):
    def __init__(self, network: Any, settings: Settings) -> None:
        self._network, self._settings = network, settings

    @torch.inference_mode()
    def generate(self, batch: SourceBatch) -> Generated:
        network, settings = self._network, self._settings
        rules = LogitsProcessorList([EndAt(batch.lengths, settings, network.device)] if batch.lengths else [])
        ids = network.generate(**self._inputs(batch), **settings.arguments, logits_processor=rules)[:, 1:]
        return Generated.of(ids.tolist(), ids.numel(), settings)

    @torch.inference_mode()
    def loss(self, batch: SourceBatch, labels: list[list[int]]) -> float:
        def padded(rows: list[list[int]], filler: int) -> Tensor:
            return pad_sequence(list(map(torch.tensor, rows)), True, filler).to(self._network.device)

        start = self._settings.start
        before = padded([[start, *ids[:-1]] for ids in labels], start)
        logits = self._network(**self._inputs(batch), decoder_input_ids=before, use_cache=False).logits
        # Row by row: a whole batch's logits in float32 can be larger than the model.
        rows = zip(logits, padded(labels, IGNORE), strict=True)
        return sum(torch.nn.functional.cross_entropy(row.float(), ids, reduction="sum").item() for row, ids in rows)

    def _inputs(self, batch: SourceBatch) -> dict[str, Tensor]:
        device = self._network.device
        return {"input_ids": batch.ids.to(device), "attention_mask": batch.present.to(device)}


class EndAt(LogitsProcessor):
    """Ends each source's output at its own length, and no sooner. Random weights would never end."""

    def __init__(self, lengths: list[int], settings: Settings, device: torch.device) -> None:
        self._lengths = torch.tensor(lengths, device=device).clamp(max=settings.max_new_tokens)
        self._end = settings.ends[0]

    def __call__(self, tokens: Any, scores: Any) -> Any:
        return self.apply(tokens, scores, slice(None))

    def apply(self, tokens: Tensor, scores: Tensor, sources: Tensor | slice) -> Tensor:
        """Force or ban the end token, in place. `scores` has the same number of rows for each of `sources`."""
        lengths = self._lengths[sources]
        due = (lengths <= tokens.shape[1]).repeat_interleave(len(scores) // len(lengths))
        scores[due] = -torch.inf
        scores[:, self._end] = torch.where(due, 0, -torch.inf)
        return scores


def until_end(ids: list[int], ends: Collection[int]) -> list[int]:
    """Cut after the first end token. Beam search pads with that token, so padding cannot be told by its id."""
    return next((ids[: index + 1] for index, token in enumerate(ids) if token in ends), ids)
