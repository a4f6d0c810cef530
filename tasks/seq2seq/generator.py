"""A model with its tokenizer and its task's settings: texts in, token ids out."""

from dataclasses import dataclass
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoTokenizer

from benchloom._errors import InputError, suggestion
from benchloom.tasks.precision import use_precision
from benchloom.tasks.seq2seq.config import Seq2seq

_INPUTS = ("input_ids", "attention_mask")
_NO_LIMIT = 10**9  # A tokenizer that knows no limit reports 1e30.


@dataclass(frozen=True)
class Generated:
    """One batch. A sequence runs from after the decoder's start token through the end-of-text token."""

    sequences: list[list[int]]
    slots: int


class Generator:
    def __init__(self, config: Seq2seq, device: torch.device) -> None:
        self.options = _task_options(config)
        self.prefix: str = self.options.pop("prefix", "")
        self.tokenizer: Any = AutoTokenizer.from_pretrained(config.model)
        dtype = use_precision(config.precision, device)
        self._model: Any = AutoModelForSeq2SeqLM.from_pretrained(config.model, dtype=dtype).to(device)
        self.max_source_length = config.max_source_length or self._model_limit()
        end = self.options.get("eos_token_id", self._model.generation_config.eos_token_id)
        self._ends = set(end) if isinstance(end, list) else {end}
        self.unfinished = 0  # Outputs that reached the length limit before their end token.

    def __call__(self, sources: list[str]) -> Generated:
        inputs = self._encode(sources, padding=True, truncation=True, max_length=self.max_source_length)
        tensors = {name: torch.tensor(inputs[name], device=self._model.device) for name in _INPUTS}
        ids = self._model.generate(**tensors, **{**self.options, "return_dict_in_generate": False})[:, 1:]
        sequences = [until_end(row, self._ends) for row in ids.tolist()]
        self.unfinished += sum(self._ends.isdisjoint(sequence[-1:]) for sequence in sequences)
        return Generated(sequences, ids.numel())

    def count_truncated(self, sources: list[str]) -> int:
        return sum(len(ids) > self.max_source_length for ids in self._encode(sources, verbose=False)["input_ids"])

    def _encode(self, sources: list[str], **options: Any) -> Any:
        return self.tokenizer([self.prefix + source for source in sources], **options)

    def _model_limit(self) -> int:
        positions = getattr(self._model.config, "max_position_embeddings", None)
        return int(min(self.tokenizer.model_max_length, positions or _NO_LIMIT))


def until_end(ids: list[int], ends: set[int]) -> list[int]:
    """Cut after the first end token. Beam search pads with that token, so padding cannot be told by its id."""
    return next((ids[: index + 1] for index, token in enumerate(ids) if token in ends), ids)


def _task_options(config: Seq2seq) -> dict[str, Any]:
    """The task's settings under the user's. `generate` itself ignores those that the model's config lists."""
    model = AutoConfig.from_pretrained(config.model)
    if not model.is_encoder_decoder:
        raise InputError(f"{config.model} is not an encoder-decoder. Choose a model such as google-t5/t5-small.")
    tasks = getattr(model, "task_specific_params", None) or {}
    if config.task is None and any("prefix" in settings for settings in tasks.values()):
        raise InputError(f"{config.model} needs to be told its task. Set task to one of: {', '.join(tasks)}.")
    if config.task is not None and config.task not in tasks:
        raise InputError(f"{config.model} has no task '{config.task}'. {suggestion(config.task, tasks)}")
    options = dict(tasks.get(config.task, {}))
    for old, new in (("max_length", "max_new_tokens"), ("min_length", "min_new_tokens")):
        if new in config.generation:
            options.pop(old, None)
    return options | config.generation | ({"num_beams": config.num_beams} if config.num_beams else {})
