"""Hands the searches to `generate`, which prepares the start token and the rules, as it does for its own."""

from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from benchloom._errors import InputError
from benchloom.tasks.seq2seq.engine import Batch, EndAt, Generated, Plain
from benchloom.tasks.seq2seq.fast.attention import SHARED
from benchloom.tasks.seq2seq.fast.cpu import encode_in_groups, pack_decoder
from benchloom.tasks.seq2seq.fast.decoder import Decoder
from benchloom.tasks.seq2seq.fast.search import beam_search, greedy_search
from benchloom.tasks.seq2seq.settings import Settings

MODEL_TYPES = ("bart", "blenderbot", "m2m_100", "marian", "mbart", "mt5", "pegasus", "plbart", "t5")
# Beyond those of every engine. transformers' own rules apply them, and read nothing but a beam's tokens.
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
        if network.device.type == "cpu":
            pack_decoder(network)

    @torch.inference_mode()
    def generate(self, batch: Batch) -> Generated:
        network, settings = self._network, self._settings
        inputs = self._inputs(batch)
        ids, present = inputs["input_ids"], inputs["attention_mask"]
        if network.device.type == "cpu":
            encoded = encode_in_groups(network, ids, present)
        else:
            encoded = network.get_encoder()(**inputs).last_hidden_state
        end_at = EndAt(batch.lengths, settings, network.device) if batch.lengths else None

        def search(_: Any, start: Tensor, logits_processor: Any, **__: Any) -> Generated:
            def rules(decoder: Decoder, scores: Tensor) -> Tensor:
                tokens = decoder.tokens.flatten(0, 1)
                scores = logits_processor(tokens, scores)
                return end_at.apply(tokens, scores, decoder.sources) if end_at else scores

            decoder = Decoder(network, start[:: settings.beams], encoded, present, settings.beams)
            results = (greedy_search if settings.beams == 1 else beam_search)(decoder, rules, settings)
            return Generated.of(results.tolist(), decoder.slots, settings)

        # `generate` would copy the encoder's output for each beam, so it gets none.
        nothing = BaseModelOutput(encoded[:, :0])
        generated: Generated = network.generate(
            **inputs, **settings.arguments, encoder_outputs=nothing, custom_generate=search
        )
        return generated
