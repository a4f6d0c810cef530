"""Stops a Trainer whose packed samples attend to each other."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from benchloom._callback.probes import Place, in_eval_mode, inner_model, sees_neighbours
from benchloom._callback.samples import later_sample
from benchloom._callback.stored_packs import hidden_pack
from benchloom._core.errors import InputError
from benchloom._core.meeting import from_all_ranks

_NOWHERE = Place(0, 0, 1)  # Nothing comes before it, so it sees nothing.


class PackCheck:
    """Tries the model on the first batch of packs that it has trained on."""

    def __init__(self, model: torch.nn.Module, loader: Any) -> None:
        self._model, self._loader = model, loader
        self._inner = inner = inner_model(model)
        # In an encoder, positions may restart for the second text of a pair, which is meant to see the first.
        self._is_done = not (inner and inner.can_generate() and not inner.config.is_encoder_decoder)

    def after_step(self, calls: Sequence[Mapping[str, Any]]) -> None:
        """`calls` are the keywords of the step's passes over text. All ranks must call this, and all then raise."""
        if self._is_done:
            return
        found = self._pack_in(calls)
        has_calls, has_pack = zip(*from_all_ranks((bool(calls), bool(found))), strict=True)
        if not (all(has_calls) and any(has_pack)):
            return
        self._is_done = True
        inputs, sample = found or (calls[0], _NOWHERE)  # Sharded weights need every rank in every pass.
        # The blocks stay in training mode, which decides whether they use a cache, and so whether they see the packs.
        with in_eval_mode(module for module in self._model.modules() if not any(module.children())):
            sees = sees_neighbours(self._model, inputs, sample)
        if any(from_all_ranks(sees and bool(found))):
            raise InputError(
                "The samples of a pack attend to each other, so the model learns from the wrong context. "
                "Give the Trainer data_collator=benchloom.PackCollator()."
            )

    def _pack_in(self, calls: Sequence[Mapping[str, Any]]) -> tuple[Mapping[str, Any], Place] | None:
        pad_token = getattr(self._inner.config.get_text_config(), "pad_token_id", None)
        for inputs in calls:
            if sample := later_sample(inputs, pad_token):
                return inputs, Place(*sample)
        loader, self._loader = self._loader, None
        return hidden_pack(loader, calls[0]) if loader and calls else None
