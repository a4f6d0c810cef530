"""Loads a model, and applies its task: texts in, batches for an engine out."""

import copy
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoTokenizer

from benchloom._core.errors import InputError, suggestion
from benchloom.tasks.decoding.ctranslate import CTranslate
from benchloom.tasks.decoding.engine import Engine, Plain, SourceBatch, until_end
from benchloom.tasks.decoding.fast.engine import Fast
from benchloom.tasks.decoding.settings import Settings, own_options
from benchloom.tasks.decoding.standins import standin_network, standin_tokenizer
from benchloom.tasks.hardware.cudnn import use_cudnn_attention
from benchloom.tasks.hardware.precision import use_precision
from benchloom.tasks.kinds.seq2seq.config import Seq2seq
from benchloom.tasks.kinds.seq2seq.corpus import Corpus
from benchloom.tasks.kinds.seq2seq.languages import language_codes, use_languages
from benchloom.tasks.models.limits import token_limit

_NO_LIMIT = 10**9  # A tokenizer that knows no limit reports 1e30.


def load_tokenizer(config: Seq2seq, corpus: Corpus) -> Any:
    if config.preset:
        return standin_tokenizer(config.preset, corpus.sources, corpus.references or [])
    try:
        is_seq2seq = AutoConfig.from_pretrained(config.model).is_encoder_decoder
    except (OSError, ValueError) as error:
        raise InputError(f"{config.model} cannot be loaded: {error}") from None
    if not is_seq2seq:
        raise InputError(f"{config.model} is not an encoder-decoder. Choose a model such as google-t5/t5-small.")
    return AutoTokenizer.from_pretrained(config.model)


class Model:
    def __init__(self, config: Seq2seq, tokenizer: Any, device: torch.device) -> None:
        self._tokenizer = copy.deepcopy(tokenizer)  # Encoding changes its state, in a thread of its own.
        use_cudnn_attention(shapes_vary=True)
        network = _load_network(config, device)
        task, given = _task_options(config, network), dict(config.generation)
        task_prefix = task.pop("prefix", getattr(network.config, "prefix", None) or "")
        prefix = given.pop("prefix", config.prefix)
        self._prefix = str(task_prefix if prefix is None else prefix)
        if config.num_beams:
            given["num_beams"] = config.num_beams
        own = network.generation_config
        language = use_languages(self._tokenizer, config, own_options(own) | task | given)
        self._settings = Settings.of(own, task, language, given)
        positions = int(min(token_limit(network, "encoder"), _NO_LIMIT))
        self._target_positions = int(min(token_limit(network, "decoder"), _NO_LIMIT))
        self._max_source_length = config.max_source_length or int(min(tokenizer.model_max_length, positions))
        if self._max_source_length > positions:
            raise InputError(f"{config.model} reads at most {positions} tokens. Lower max_source_length.")
        self.engine = self._engine(config, network, device)

    @property
    def facts(self) -> dict[str, Any]:
        """What was applied."""
        multilingual = bool(language_codes(self._tokenizer))
        return {
            "prefix": self._prefix,
            "generation": self._settings.options,
            "max_source_length": self._max_source_length,
            "source_language": self._tokenizer.src_lang if multilingual else None,
            "target_language": self._tokenizer.tgt_lang if multilingual else None,
            **self.engine.facts,
        }

    def encode(self, sources: list[str], lengths: list[int] | None = None) -> SourceBatch:
        limit = {"truncation": True, "max_length": self._max_source_length}
        inputs = self._tokenize(sources, padding=True, padding_side="right", return_attention_mask=True, **limit)
        return SourceBatch(torch.tensor(inputs["input_ids"]), torch.tensor(inputs["attention_mask"]), lengths)

    def size(self, sources: list[str]) -> tuple[int, int]:
        """The shape of the batch that `encode` would give."""
        return len(sources), min(max(self._lengths(sources)), self._max_source_length)

    def longest(self, sources: list[str]) -> str:
        return max(zip(self._lengths(sources), sources, strict=True))[1]

    def count_truncated(self, sources: list[str]) -> int:
        return sum(length > self._max_source_length for length in self._lengths(sources))

    def labels(self, references: list[str]) -> list[list[int]]:
        """The tokens that a model would generate for these texts, as far as its positions reach."""
        rows = self._tokenizer(text_target=references, verbose=False)["input_ids"]
        return [until_end(ids, self._settings.ends)[: self._target_positions] for ids in rows]

    def is_whole(self, labels: list[int]) -> bool:
        return labels[-1] in self._settings.ends

    def _lengths(self, sources: list[str]) -> list[int]:
        return list(map(len, self._tokenize(sources, verbose=False)["input_ids"]))

    def _tokenize(self, sources: list[str], **options: Any) -> Any:
        return self._tokenizer([self._prefix + source for source in sources], **options)

    def _engine(self, config: Seq2seq, network: Any, device: torch.device) -> Engine:
        if config.engine == "ctranslate2":
            return CTranslate(network, self._tokenizer, self._settings, config.model, config.precision, device)
        return (Fast if config.engine == "fast" else Plain)(network.to(device), self._settings)


def _load_network(config: Seq2seq, device: torch.device) -> Any:
    dtype = torch.float32 if config.engine == "ctranslate2" else use_precision(config.precision, device)
    if config.preset:
        return standin_network(config.preset, dtype)
    return AutoModelForSeq2SeqLM.from_pretrained(config.model, dtype=dtype)


def _task_options(config: Seq2seq, network: Any) -> dict[str, Any]:
    """`generate` itself ignores the tasks that a model's config lists."""
    tasks = getattr(network.config, "task_specific_params", None) or {}
    told = config.task is not None or config.prefix is not None
    if not told and any("prefix" in options for options in tasks.values()):
        raise InputError(f"{config.model} needs to be told its task. Set task to one of: {', '.join(tasks)}.")
    if config.task is not None and config.task not in tasks:
        raise InputError(f"{config.model} has no task '{config.task}'. {suggestion(config.task, tasks)}")
    return dict(tasks.get(config.task, {}))
