"""Refuses a model that would train wrongly on the data, before anything is timed."""

from typing import Any

import torch

from benchloom._errors import InputError
from benchloom.tasks.train.batches import Packs


def check_fit(model: Any, packs: Packs) -> None:
    vocabulary = model.get_input_embeddings().num_embeddings
    if packs.highest_token >= vocabulary:
        raise InputError(
            f"The packs hold token {packs.highest_token}, but {model.name_or_path} has only {vocabulary} tokens. "
            "Pack with this model's tokenizer."
        )
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    if positions and packs.longest_sample > positions:
        raise InputError(
            f"The longest sample has {packs.longest_sample} tokens, but {model.name_or_path} takes {positions}. "
            "Lower the pack step's max_length."
        )


@torch.no_grad()
def check_isolation(model: Any) -> None:
    """Change the first of two packed samples: the second must not notice. The model must be in eval mode."""
    positions = torch.tensor([[0, 1, 2, 0, 1, 2]], device=model.device)
    before, after = (
        model(input_ids=torch.tensor([ids], device=model.device), position_ids=positions, use_cache=False).logits[0, 3:]
        for ids in ([5, 6, 7, 11, 12, 13], [8, 9, 10, 11, 12, 13])
    )
    if (before - after).abs().max() > 1e-5 * before.abs().max():
        raise InputError(f"In {model.name_or_path}, packed samples see each other. Set batching: padded.")
