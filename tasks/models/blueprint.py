"""What is known of a model before its weights are loaded, and how to build it."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import product
from typing import Any

import torch
from transformers import AutoConfig

from benchloom._core.errors import InputError, suggestion
from benchloom._core.inputs import PRESET
from benchloom.tasks.models.batch import Batch, Shape, TokenRow
from benchloom.tasks.models.config import ModelStep
from benchloom.tasks.models.limits import Side, parts, text_config, token_limit, vocabulary
from benchloom.tasks.models.memory import is_out_of_memory
from benchloom.tasks.models.objectives import objective_of
from benchloom.tasks.models.presets import PRESETS
from benchloom.tasks.models.refusal import one_line
from benchloom.tasks.models.text import text_classes

_LABELS = ("labels", "start_positions", "end_positions")
LAYER_DROPS = ("layerdrop", "encoder_layerdrop", "decoder_layerdrop")


class Blueprint:
    def __init__(self, step: ModelStep) -> None:
        self.name, self.pretrained = step.model, step.pretrained
        self.config = _config(step.model, step.architecture)
        self.config.architectures = self.config.architectures or []  # With None, transformers cannot pick DeiT's class.
        self.objective = objective_of(step.model, self.config)
        self.text_config = text_config(self.config, "decoder")
        self.text_config.use_cache = self.config.use_cache = False  # With a cache, packed samples see each other.
        for part, name in product(parts(self.config), LAYER_DROPS):  # A skipped layer's work would be counted.
            if getattr(part, name, None):
                setattr(part, name, 0.0)
        if hasattr(self.config, "ctc_loss_reduction"):
            self.config.ctc_loss_reduction = "mean"  # Batches are weighted on the footing that each loss is a mean.
        if self.objective.collate is text_classes and getattr(self.text_config, "pad_token_id", None) is None:
            self.text_config.pad_token_id = 0  # A decoder finds the end of a text by it.

    @cached_property
    def skeleton(self) -> Any:
        """The model on the meta device, built with plain kernels so that torch can count each matrix product."""
        options = {"attn_implementation": "eager", "experts_implementation": "batched_mm", "dtype": torch.float32}
        with torch.device("meta"):
            return self.objective.loader.from_config(copy.deepcopy(self.config), **options).eval()

    @cached_property
    def limits(self) -> tuple[float, ...]:
        """The most tokens that each text of a sample may have: its only one, or its source and its target."""
        sides: list[Side] = ["decoder"] if self.objective.is_causal else ["encoder", "decoder"]
        limits = tuple(token_limit(self.skeleton, side) for side in sides)
        if self.objective.has_target:
            return limits
        return (min(limits) if self.config.is_encoder_decoder else limits[0],)  # Both sides read the one text.

    @property
    def vocabulary(self) -> int:
        if not (size := vocabulary(self.config)):
            raise InputError(f"{self.name} states no vocab_size, so it takes no tokens. Time it with the python kind.")
        return size

    def build(self, device: torch.device, dtype: torch.dtype, attention: str | None) -> Any:
        """Build the model in eval mode. With no `attention`, transformers chooses. A meta device reads no weights."""
        options, config = {"dtype": dtype, "attn_implementation": attention}, copy.deepcopy(self.config)
        with self._naming_faults():
            if self.pretrained and device.type != "meta":
                model = self.objective.loader.from_pretrained(self.name, config=config, **options)
            else:
                with device:  # A CPU takes minutes to draw billions of numbers.
                    model = self.objective.loader.from_config(config, **options)
        return model.to(device).eval()

    def checkpoint(self) -> dict[str, torch.Tensor]:
        """Return the weights in their saved type. Their files are then mapped, and only what is used is read."""
        with self._naming_faults():
            model = self.objective.loader.from_pretrained(self.name, config=copy.deepcopy(self.config), dtype="auto")
        return dict(model.state_dict())

    def collate(self, samples: Sequence[TokenRow]) -> Batch:
        assert self.objective.collate
        batch = self.objective.collate(samples, self.text_config)
        if self.objective.has_target and (longest := max(target for _, target in batch.shapes)) > self.limits[1]:
            raise InputError(f"An answer has {longest} tokens, but {self.name}'s decoder takes {self.limits[1]}.")
        return batch

    def largest(self, length: int) -> Shape:
        """Return the shape that no sample of this many tokens exceeds."""
        return tuple(int(min(length, limit)) for limit in self.limits)

    def without_labels(self, batch: Batch) -> dict[str, Any]:
        """Return the inputs of a forward pass that computes no loss."""
        inputs = {name: value for name, value in batch.inputs.items() if name not in _LABELS}
        if self.objective.has_target:
            inputs["decoder_input_ids"] = batch.inputs["labels"]
        return inputs

    def facts(self, model: Any) -> dict[str, Any]:
        attends = any("Attention" in type(module).__name__ for module in model.modules())
        return {
            "model_class": type(self.skeleton).__name__,
            "parameters": self.skeleton.num_parameters(),
            "attention": model.config._attn_implementation if attends else None,
        }

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            if is_out_of_memory(error):
                raise
            raise InputError(f"{self.name} cannot be loaded: {one_line(error)}") from None
        except RuntimeError as error:
            if "ignore_mismatched_sizes" not in str(error):
                raise
            raise InputError(f"architecture changes the shape of {self.name}'s weights. Set weights: random.") from None


def _config(model: str, changes: dict[str, Any]) -> Any:
    def load(**changes: Any) -> Any:
        if not model.startswith(PRESET):
            return AutoConfig.from_pretrained(model, **changes)
        model_type, settings = PRESETS[model.removeprefix(PRESET)]
        return AutoConfig.for_model(model_type, **settings | changes)

    try:
        config = load()
    except Exception as error:  # A config's checks raise errors of their own.
        raise InputError(f"{model} cannot be loaded: {one_line(error)}") from None
    for key in changes:
        if not hasattr(config, key):
            raise InputError(f"architecture: {model} has no '{key}'. {suggestion(key, config.to_dict())}")
    try:
        return load(**changes) if changes else config
    except Exception as error:
        raise InputError(f"architecture: {one_line(error)}") from None
