"""Tiny random encoder-decoders whose outputs differ in length, and a way to compare engines on them."""

import copy
from functools import cache

import torch
from hypothesis import strategies as st
from tiny import WORDS
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForSeq2SeqLM, GenerationConfig

from benchloom.tasks.decoding.engine import SourceBatch, until_end
from benchloom.tasks.decoding.fast.engine import Fast
from benchloom.tasks.decoding.presets import Preset
from benchloom.tasks.decoding.settings import Settings
from benchloom.tasks.decoding.standins import standin_tokenizer

PAD, END, VOCABULARY = 1, 2, 48
TOKENS = {"bos_token_id": 0, "pad_token_id": PAD, "eos_token_id": END, "decoder_start_token_id": END}
T5_SHAPE = {"d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2, "initializer_factor": 1.5}
BART_SHAPE = {
    f"{half}_{size}": value
    for half in ("encoder", "decoder")
    for size, value in {"layers": 2, "attention_heads": 2, "ffn_dim": 32}.items()
} | {"max_position_embeddings": 64, "init_std": 0.4}

MIXED = [[3 + (7 * row + 5 * column) % 45 for column in range(1 + 5 * row % 60)] for row in range(14)]
SOURCES = st.lists(st.lists(st.integers(3, VOCABULARY - 1), min_size=1, max_size=12), min_size=1, max_size=6)
OPTIONS = st.fixed_dictionaries(
    {"num_beams": st.integers(1, 5), "max_new_tokens": st.sampled_from([12, 40, 7, 3, 2, 1])},
    optional={
        "length_penalty": st.sampled_from([2.0, 0.6, 0.0, -1.0]),
        "early_stopping": st.sampled_from([True, False, "never"]),
        "min_new_tokens": st.integers(0, 6),
        "no_repeat_ngram_size": st.integers(2, 3),
        "forced_bos_token_id": st.sampled_from([0, 7]),
        "forced_eos_token_id": st.just(END),
        "eos_token_id": st.just([END, 9]),
    },
)


def network(model_type, **changes):
    torch.manual_seed(0)
    shape = {"vocab_size": VOCABULARY, "d_model": 16, **(T5_SHAPE if "t5" in model_type else BART_SHAPE), **changes}
    made = AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model(model_type, **shape, **TOKENS)).eval()
    made.generation_config = GenerationConfig(**TOKENS)
    return made


@cache
def pair(model_type, device="cpu"):
    """Two equal networks, since the fast engine changes its own. Their end token is likely now and then."""
    plain = network(model_type)
    head = plain.get_output_embeddings()
    head.weight = torch.nn.Parameter(torch.randn_like(head.weight) * (2 if "t5" in model_type else 0.5))
    head.weight.data[END] *= 2
    if model_type == "bart":  # As if trained in 16 bits, like the real one.
        plain.half().float()
    torch.set_num_threads(1)  # More only get in each other's way at this size.
    return plain.to(device), copy.deepcopy(plain)


def batch_of(sources, lengths=None):
    ids = pad_sequence(list(map(torch.tensor, sources)), True, PAD)
    return SourceBatch(ids, (ids != PAD).long(), lengths)


def by_generate(model_type, sources, options, device="cpu"):
    batch, (plain, _) = batch_of(sources), pair(model_type, device)
    rows = plain.generate(batch.ids.to(device), attention_mask=batch.present.to(device), **options)[:, 1:]
    return [until_end(row, options.get("eos_token_id", [END])) for row in rows.tolist()]


def fast_engine(model_type, options, device="cpu"):
    _, own = pair(model_type, device)
    return Fast(own, Settings.of(own.generation_config, options))


def saved(folder, model_type, **generation):
    """A BART or an mBART with a tokenizer that knows `WORDS`."""
    standin_tokenizer(Preset(model_type, {"vocab_size": VOCABULARY}, 64), WORDS).save_pretrained(folder)
    made = network(model_type)
    made.final_logits_bias[0, END] = 1.5
    made.final_logits_bias[0, 4 + len(WORDS) :] = -9  # Language codes would leave no trace in a text.
    made.generation_config.update(**{"max_length": 12, "forced_eos_token_id": END, **generation})
    made.save_pretrained(folder)
    return str(folder)
