"""Tiny random models, and ways to run one rank without Ray."""

import multiprocessing
import os
import resource
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from benchloom._core.expect import is_among
from benchloom._core.kinds import KINDS
from benchloom.tasks.worker.rank import Rank, run_rank

WORDS = ["the", "a", "cat", "dog", "sat", "ran", "on", "under", "mat", "tree", "big", "small", "red", "blue"]
CHATML = "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"


def chat(*turns):
    return {"messages": [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]}


def byte_tokenizer(template=CHATML):
    """One token per byte. It adds <s> to a text, and pads with its end token."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    special = ["<|end|>", "<s>", "<|start|>"]
    vocabulary = {token: index for index, token in enumerate(special + sorted(pre_tokenizers.ByteLevel.alphabet()))}
    backend = Tokenizer(models.BPE(vocabulary, []))
    backend.add_special_tokens(special)
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokens = {"bos_token": "<s>", "eos_token": "<|end|>", "pad_token": "<|end|>"}
    return PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template, **tokens)


def llama(folder, **changes):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    shape = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = LlamaConfig(**{"vocab_size": 259, "initializer_range": 0.3, **shape, **changes})
    LlamaForCausalLM(config).save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return str(folder)


def t5(folder):
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast, T5Config, T5ForConditionalGeneration

    vocabulary = {token: index for index, token in enumerate(["<pad>", "</s>", "<unk>", *WORDS])}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    tokens = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    PreTrainedTokenizerFast(tokenizer_object=backend, model_max_length=64, **tokens).save_pretrained(folder)
    torch.manual_seed(3)
    tasks = {"summarization": {"prefix": "big red ", "max_length": 30, "num_beams": 2, "no_repeat_ngram_size": 2}}
    shape = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2, "initializer_factor": 3.0}
    config = T5Config(vocab_size=len(vocabulary), decoder_start_token_id=0, task_specific_params=tasks, **shape)
    T5ForConditionalGeneration(config).save_pretrained(folder)
    return str(folder)


@dataclass
class Ran:
    status: str
    error: str | None
    records: dict
    output: Path

    @property
    def metrics(self):
        return {row["metric"]: row["value"] for row in self.records["metrics"]}

    @property
    def details(self):
        return {name: value for facts in self.records["details"] for name, value in facts.items()}

    @property
    def flags(self):
        return {row["name"] for row in self.records["flag"]}

    def column(self, name, table="iterations"):
        return [row[name] for row in self.records[table]]


def run_here(kind, scratch, **settings):
    config = KINDS[kind].config(**{"gpus": 0, "threads": 1, **KINDS[kind].config.without_ray, **settings})
    order, records = Rank(kind, config.for_rank(), 0, str(scratch)), defaultdict(list)
    with mock.patch.dict(os.environ):
        outcome = run_rank(order, lambda topic, values: records[topic].append(values))
    if (names := config.metric_names()) is not None:  # Or `expect` would refuse a metric that the kind gives.
        assert [row["metric"] for row in records["metrics"] if not is_among(row["metric"], names)] == []
    return Ran(*outcome, records, order.output)


def run_with_free_memory(free_bytes, kind, scratch, **settings):
    """In a fresh process, as a trial is. This one could reuse gigabytes that earlier tests freed, past any limit."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run_with_free_memory, free_bytes, kind, scratch, settings).result()


def _run_with_free_memory(free_bytes, kind, scratch, settings):
    before = resource.getrlimit(resource.RLIMIT_DATA)
    with mock.patch("benchloom.tasks.hardware.free_memory.free_bytes", return_value=free_bytes):
        ran = run_here(kind, scratch, **settings)
    assert resource.getrlimit(resource.RLIMIT_DATA) == before
    return ran
