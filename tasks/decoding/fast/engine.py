"""Chooses between replaying CUDA graphs and the eager search, and says which ran."""

import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.modeling_outputs import BaseModelOutput

from benchloom._core.errors import InputError
from benchloom.tasks.decoding.engine import EndAt, Generated, Plain, SourceBatch
from benchloom.tasks.decoding.fast.attention import SHARED
from benchloom.tasks.decoding.fast.cpu import encode_in_groups, pack_decoder
from benchloom.tasks.decoding.fast.eager import EagerDecoder
from benchloom.tasks.decoding.fast.graphs.replay import GraphReplay, obstacle
from benchloom.tasks.decoding.settings import Settings

_T = TypeVar("_T")

MODEL_TYPES = ("bart", "blenderbot", "m2m_100", "marian", "mbart", "mt5", "pegasus", "plbart", "t5")
# The options that only this engine adds. transformers' own rules apply them, and read only a beam's tokens.
_OPTIONS = (
    "bad_words_ids",
    "begin_suppress_tokens",
    "exponential_decay_length_penalty",
    "remove_invalid_values",
    "renormalize_logits",
    "repetition_penalty",
    "sequence_bias",
    "suppress_tokens",
)
# All attention kernels except cuDNN's, which builds a plan for each new shape.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Fast(Plain):
    def __init__(self, network: Any, settings: Settings) -> None:
        if (model_type := network.config.model_type) not in MODEL_TYPES:
            raise InputError(
                f"The fast engine runs {', '.join(MODEL_TYPES)}, not {model_type}. Set engine: transformers."
            )
        settings.refuse_others("fast", _OPTIONS)
        super().__init__(network, settings)
        for part in (network, network.get_encoder(), network.get_decoder()):  # T5's halves have configs of their own.
            part.set_attn_implementation(SHARED)
        self._replay: GraphReplay | None = None
        self._why_eager, self._has_failed = obstacle(network, settings), False
        if not self._why_eager:
            self._replay = self._try_graphs(lambda: GraphReplay(network, settings))
        elif network.device.type == "cpu":
            pack_decoder(network)

    @property
    def facts(self) -> dict[str, Any]:
        if not self._replay:
            return {"decoding": "eager", "decoding_reason": self._why_eager}
        reason = "graphs cover this device, model type and options"
        return {"decoding": "cuda-graphs", "decoding_reason": reason, "graphs": self._replay.graphs.captures}

    def prepare(self, batches: Iterable[tuple[int, int]]) -> None:
        if self._replay:
            self._try_graphs(partial(self._replay.prepare, batches))

    def generate(self, batch: SourceBatch) -> Generated:
        if generated := self._try_graphs(
            lambda: self._replay and self._replay.search(*self._encode(batch), batch.lengths)
        ):
            return generated
        with _decoding():
            return replace(self._search_eagerly(batch), flag="graphs-failed" if self._has_failed else None)

    def _try_graphs(self, work: Callable[[], _T]) -> _T | None:
        """Run `work` with CUDA graphs. If it fails, give graphs up for good and free their memory.

        A fault that has nothing to do with graphs will then show again in the eager search.
        """
        with _decoding():
            try:
                return work()
            except Exception as error:
                traceback.print_exc()  # Into the trial's log.
                cause = f"{type(error).__name__}: {error}".partition("\n")[0]
                self._replay, self._why_eager, self._has_failed = None, f"graphs failed with {cause}", True
                return None

    def _encode(self, batch: SourceBatch) -> tuple[Tensor, Tensor]:
        """The encoder's output, and which of its tokens are present."""
        network, inputs = self._network, self._inputs(batch)
        if network.device.type == "cpu":
            return encode_in_groups(network, batch.ids, batch.present), batch.present
        return network.get_encoder()(**inputs).last_hidden_state, inputs["attention_mask"]

    def _search_eagerly(self, batch: SourceBatch) -> Generated:
        """Hand the search to `generate`, which prepares the start token and the rules, as it does for its own."""
        network, settings = self._network, self._settings
        encoded, present = self._encode(batch)
        end_at = EndAt(batch.lengths, settings, network.device) if batch.lengths else None

        def search(_: Any, start: Tensor, logits_processor: Any, **__: Any) -> Generated:
            def rules(tokens: Tensor, scores: Tensor, sources: Tensor) -> Tensor:
                scores = logits_processor(tokens, scores)
                return end_at.apply(tokens, scores, sources) if end_at else scores

            return EagerDecoder(network, settings, rules, start[:: settings.beams], encoded, present).search()

        # `generate` would copy the encoder's output for each beam, so it gets none.
        nothing = BaseModelOutput(encoded[:, :0])
        generated: Generated = network.generate(
            **self._inputs(batch), **settings.arguments, encoder_outputs=nothing, custom_generate=search
        )
        return generated


@contextmanager
def _decoding() -> Iterator[None]:
    with torch.inference_mode(), sdpa_kernel(_ATTENTION_KERNELS):
        yield
