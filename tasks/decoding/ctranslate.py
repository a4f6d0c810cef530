"""The `ctranslate2` engine. It converts the model anew in each trial, and searches by its own rules."""

import ctypes
import json
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from benchloom._core.errors import InputError, UnsupportedError
from benchloom.tasks.decoding.engine import Engine, Generated, SourceBatch
from benchloom.tasks.decoding.settings import Settings

_OPTIONS = ("repetition_penalty", "bad_words_ids")
_CUBLAS = "libcublas.so.12"


class CTranslate(Engine):
    def __init__(
        self, network: Any, tokenizer: Any, settings: Settings, name: str, precision: str, device: torch.device
    ) -> None:
        try:
            import ctranslate2
        except ImportError:
            raise InputError("This engine is an extra. Install it: pip install 'benchloom[ctranslate2]'") from None
        settings.refuse_others("ctranslate2", _OPTIONS)
        if settings.early_stopping == "never":
            raise InputError("The ctranslate2 engine does not implement early_stopping: never. Set it to true.")
        if device.type == "cuda" and not torch.version.hip:
            load_cublas()
        if precision not in ctranslate2.get_supported_compute_types(device.type, device.index or 0):
            raise UnsupportedError(f"CTranslate2 has no {precision} on {device}")
        self._settings = settings
        with tempfile.TemporaryDirectory(prefix="benchloom-") as folder:
            self._tokens = _convert(network, tokenizer, settings.start, name, Path(folder))
            self._translator = ctranslate2.Translator(
                folder,
                device.type,
                device_index=device.index or 0,
                compute_type=precision,
                intra_threads=torch.get_num_threads(),
            )
        self._ids = {token: index for index, token in reversed(list(enumerate(self._tokens)))}

    def generate(self, batch: SourceBatch) -> Generated:
        settings, options = self._settings, self._settings.options
        first, last = options.get("forced_bos_token_id"), options.get("forced_eos_token_id")
        ending = [] if last is None else [last[0] if isinstance(last, list) else last]
        limit = settings.max_new_tokens - len(ending)  # It cannot force an end token, so that is added here.
        results = self._translator.translate_batch(
            self._sources(batch),
            None if first is None else [[self._tokens[first]]] * len(batch.ids),
            beam_size=settings.beams,
            length_penalty=settings.length_penalty,
            repetition_penalty=options.get("repetition_penalty") or 1,
            no_repeat_ngram_size=options.get("no_repeat_ngram_size") or 0,
            suppress_sequences=[self._spell(ids) for ids in options.get("bad_words_ids") or []],
            end_token=settings.ends,
            return_end_token=True,
            max_input_length=0,
            max_decoding_length=limit,
            min_decoding_length=min(settings.min_new_tokens, limit),
        )
        rows = [[self._ids[token] for token in result.hypotheses[0]] for result in results]
        return Generated.of([row and row + ending for row in rows], None, settings)  # It skips an empty source.

    def loss(self, batch: SourceBatch, labels: list[list[int]]) -> float:
        targets = [self._spell(ids[:-1] if ids[-1] in self._settings.ends else ids) for ids in labels]  # It adds that.
        results = self._translator.score_batch(self._sources(batch), targets, max_input_length=0)
        return -sum(sum(result.log_probs[: len(ids)]) for result, ids in zip(results, labels, strict=True))

    def _sources(self, batch: SourceBatch) -> list[list[str]]:
        lengths = batch.present.sum(dim=1).tolist()
        return [self._spell(ids[:length]) for ids, length in zip(batch.ids.tolist(), lengths, strict=True)]

    def _spell(self, ids: list[int]) -> list[str]:
        return [self._tokens[index] for index in ids]


def load_cublas() -> None:
    """CTranslate2 opens CUDA 12's cuBLAS by name in its first batch, and finds a copy that is loaded already.

    torch's builds for CUDA 13 do not bring it, and pip puts it where the system's loader does not look.
    """
    from_pip = [Path(folder, "nvidia/cublas/lib", _CUBLAS) for folder in sys.path]
    for library in (_CUBLAS, *from_pip):
        with suppress(OSError):
            ctypes.CDLL(str(library))
            return
    raise InputError(
        f"On a GPU, the ctranslate2 engine needs CUDA 12's cuBLAS ({_CUBLAS}), which torch {torch.__version__} does "
        "not bring. Install it on the node: pip install nvidia-cublas-cu12. Or set another engine."
    )


def _convert(network: Any, tokenizer: Any, start: int, name: str, folder: Path) -> list[str]:
    """Write the model in CTranslate2's format, and return its tokens in the order of their ids."""
    from ctranslate2.converters import TransformersConverter

    # The converter reads a key that transformers no longer writes.
    vars(network.config).setdefault("normalize_before", hasattr(network.get_encoder(), "layer_norm"))
    converter = TransformersConverter(name)
    converter.load_model, converter.load_tokenizer = lambda *_, **__: network, lambda *_, **__: tokenizer
    try:
        converter.convert(str(folder), force=True)
    except (ValueError, KeyError, NotImplementedError) as error:
        raise InputError(f"CTranslate2 cannot convert {name}: {error}. Set another engine.") from None
    tokens: list[str] = json.loads((folder / "shared_vocabulary.json").read_bytes())
    description = folder / "config.json"
    description.write_text(json.dumps(json.loads(description.read_bytes()) | {"decoder_start_token": tokens[start]}))
    return tokens
