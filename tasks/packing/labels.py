"""Tokenizes samples in batches, and labels the tokens to train on."""

from bisect import bisect_left
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchloom._core.errors import InputError
from benchloom.tasks.packing.chats.layout import Rendering, Span

IGNORE = -100


class Encoding(NamedTuple):
    input_ids: NDArray[np.integer]
    labels: NDArray[np.integer]


class Labeller:
    def __init__(self, tokenizer: Any) -> None:
        if not tokenizer.is_fast:
            raise InputError(f"{tokenizer.name_or_path} gives no offsets for labels. Use one with a tokenizer.json.")
        self._backend = tokenizer.backend_tokenizer
        self._backend.no_truncation()  # A tokenizer.json may ask for both.
        self._backend.no_padding()
        self._bos, self._eos = tokenizer.bos_token_id, tokenizer.eos_token_id

    def texts(self, texts: list[str]) -> list[Encoding]:
        """Label every token. Each text gets one end token, and one start token if the tokenizer writes one."""
        return [self._text(encoding) for encoding in self._backend.encode_batch_fast(texts)]

    def chats(self, renderings: list[Rendering]) -> list[Encoding]:
        """Label each rendering's spans. No start token is added, because the template writes it if there is one."""
        encodings = self._backend.encode_batch([each.text for each in renderings], add_special_tokens=False)
        return [_labelled(encoding, each) for encoding, each in zip(encodings, renderings, strict=True)]

    def _text(self, encoding: Any) -> Encoding:
        ids = encoding.ids
        if ids[:2] == [self._bos, self._bos] and encoding.special_tokens_mask[0]:
            del ids[0]
        if self._eos is not None and ids[-1:] != [self._eos]:
            ids.append(self._eos)
        input_ids = np.array(ids, np.int32)
        return Encoding(input_ids, input_ids)


def _labelled(encoding: Any, rendering: Rendering) -> Encoding:
    input_ids = np.array(encoding.ids, np.int32)
    labels = np.full_like(input_ids, IGNORE)
    for span in rendering.spans:
        tokens = _overlapping(encoding, span)
        labels[tokens] = input_ids[tokens]
    for span in rendering.switched_off:
        labels[_overlapping(encoding, span)] = IGNORE
    return Encoding(input_ids, labels)


def _overlapping(encoding: Any, span: Span) -> slice:
    """Find a span's tokens by bisection, which is far quicker than fetching every token's offsets."""
    tokens, (start, end) = range(len(encoding)), span

    def reaches(token: int) -> bool:
        first, last = encoding.token_to_chars(token)
        return bool(last > start or first >= start)  # A tokenizer that trims offsets gives spaces no width.

    past = bisect_left(tokens, end, key=lambda token: encoding.token_to_chars(token)[0])
    return slice(bisect_left(tokens, True, key=reaches), past)
