"""Steps a model's decoder over the beams of the sources that are still being searched."""

import inspect
from typing import Any

import torch
from torch import Tensor
from transformers import Cache, DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from benchloom.tasks.seq2seq.fast.attention import SHARED, Trail


class Decoder:
    """Each tensor has the sources first. A source begins with one beam, and has `beams` from the second step on."""

    def __init__(self, network: Any, start: Tensor, encoded: Tensor, present: Tensor, beams: int) -> None:
        self.sources = torch.arange(len(start), device=start.device)  # Their places in the batch.
        self.tokens = start[:, None]  # (source, beam, step)
        self.slots = 0
        self._network, self._encoded = network, encoded
        self._own_slot = _additive(torch.eye(beams, device=start.device), network.dtype)
        self._source_mask = _additive(present, network.dtype)[:, None, None]
        self._ancestry = self._own_slot[:1].expand(len(start), 1, beams)  # (source, beam, slot of the trail)
        self._trails = Cache(layer_class_to_replicate=lambda: Trail(beams))  # type: ignore[arg-type]
        self._source_cache = DynamicCache()
        # transformers renamed this argument, and an older version silently ignores the new name.
        cache = "cache" if "cache" in inspect.signature(network.forward).parameters else "past_key_values"
        self._arguments = {cache: EncoderDecoderCache(self._trails, self._source_cache), SHARED: True}

    def logits(self) -> Tensor:
        """Of each beam's next token, as (source and beam, token)."""
        self.slots += len(self.sources)
        output = self._network(
            decoder_input_ids=self.tokens[..., -1].reshape(-1, 1),
            decoder_attention_mask=self._ancestry[:, None],
            encoder_outputs=BaseModelOutput(self._encoded),
            attention_mask=self._source_mask,
            use_cache=True,
            **self._arguments,
        )
        logits: Tensor = output.logits[:, 0].float()
        return logits

    def extended(self, parents: Tensor, tokens: Tensor) -> Tensor:
        """The sequences that result from adding each of a source's `tokens` to the beam that `parents` names."""
        return torch.cat([self.tokens.take_along_dim(parents[..., None], dim=1), tokens[..., None]], dim=2)

    def advance(self, parents: Tensor, tokens: Tensor) -> None:
        self.tokens = self.extended(parents, tokens)
        inherited = self._ancestry.take_along_dim(parents[..., None], dim=1)
        self._ancestry = torch.cat([inherited, self._own_slot.expand(len(parents), -1, -1)], dim=2)

    def drop(self, done: Tensor) -> Tensor | slice:
        """Forget these sources, and return the index that puts a tensor in step with those left.

        The last sources fill the gaps, so that the others' caches stay where they are.
        """
        if (left := len(done) - int(done.sum())) == len(done):
            return slice(None)
        gaps, movers = done[:left].nonzero()[:, 0], left + (~done[left:]).nonzero()[:, 0]

        def close_up(tensor: Any) -> Any:
            tensor[gaps] = tensor[movers]
            return tensor[:left]

        layer: Any
        for layer in (*self._trails.layers, *self._source_cache.layers):
            layer.keys, layer.values = close_up(layer.keys), close_up(layer.values)
        kept: Tensor = close_up(torch.arange(len(done), device=done.device))
        self.sources, self.tokens = self.sources[kept], self.tokens[kept]
        self._ancestry, self._source_mask = self._ancestry[kept], self._source_mask[kept]
        self._encoded = self._encoded[:left]  # Since the first step filled the cache, only its shape is read.
        return kept


def _additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.where(visible.bool(), 0, -torch.inf).to(dtype)
