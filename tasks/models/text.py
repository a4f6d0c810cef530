"""Makes padded batches of samples, in the way that each kind of language model learns from them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from benchloom.tasks.models.batch import IGNORE, Array, Batch, Shape, TokenRow, count_targets, pad

_MASK_EVERY = 7  # About the 15% of BERT.


def next_tokens(samples: Sequence[TokenRow], config: Any) -> Batch:
    labels = pad([sample.labels for sample in samples], IGNORE)
    return _batch([sample.input_ids for sample in samples], count_targets(labels[:, 1:]), labels=labels)


def masked_tokens(samples: Sequence[TokenRow], config: Any) -> Batch:
    """Mask every seventh token. The vocabulary's last token is the mask, since there may be no tokenizer."""
    texts, labels = [], []
    for sample in samples:
        hidden = np.arange(len(sample.input_ids)) % _MASK_EVERY == 1
        texts.append(np.where(hidden, config.vocab_size - 1, sample.input_ids))
        labels.append(np.where(hidden, sample.input_ids, IGNORE))
    padded = pad(labels, IGNORE)
    return _batch(texts, count_targets(padded), labels=padded)


def answers(samples: Sequence[TokenRow], config: Any) -> Batch:
    """Split each sample into a source, which is its unlabelled part, and a target. A plain text is cut in half."""
    sources, targets = [], []
    for sample in samples:
        prompt = sample.labels == IGNORE
        if not 1 < prompt.sum() < len(prompt):
            prompt = np.arange(len(prompt)) < len(prompt) // 2
        sources.append(sample.input_ids[prompt])
        targets.append(sample.input_ids[~prompt])
    labels, target_tokens = pad(targets, IGNORE), sum(map(len, targets))
    return Batch(
        {**_encoded(sources), "labels": labels},
        Counter(zip(map(len, sources), map(len, targets), strict=True)),
        tokens=sum(map(len, sources)) + target_tokens,
        padded_tokens=len(sources) * max(map(len, sources)) + labels.numel(),
        target_tokens=target_tokens,
    )


# Text comes with no classes or spans, so these three make some up. Any others would cost the same.


def token_classes(samples: Sequence[TokenRow], config: Any) -> Batch:
    labels = pad([sample.input_ids % config.num_labels for sample in samples], IGNORE)
    return _batch([sample.input_ids for sample in samples], count_targets(labels), labels=labels)


def text_classes(samples: Sequence[TokenRow], config: Any) -> Batch:
    texts = [sample.input_ids for sample in samples]
    labels = torch.tensor([int(text.sum()) % config.num_labels for text in texts])
    if config.problem_type == "multi_label_classification":
        labels = torch.nn.functional.one_hot(labels, config.num_labels).float()
    if config.is_encoder_decoder:  # It classifies by the end token, of which each text must have as many.
        end = config.eos_token_id
        texts = [np.append(np.where(text[:-1] == end, 0, text[:-1]), end) for text in texts]
    return _batch(texts, None, labels=labels.float() if config.num_labels == 1 else labels)


def spans(samples: Sequence[TokenRow], config: Any) -> Batch:
    ends = torch.tensor([len(sample.input_ids) - 1 for sample in samples])
    return _batch([sample.input_ids for sample in samples], None, start_positions=ends // 2, end_positions=ends)


def _batch(texts: list[Array], target_tokens: int | None, **labels: torch.Tensor) -> Batch:
    inputs, shapes = _encoded(texts), Counter[Shape]((len(text),) for text in texts)
    return Batch(inputs | labels, shapes, sum(map(len, texts)), inputs["input_ids"].numel(), target_tokens)


def _encoded(texts: list[Array]) -> dict[str, torch.Tensor]:
    lengths = np.array([[len(text)] for text in texts])
    return {"input_ids": pad(texts, 0), "attention_mask": torch.from_numpy(np.arange(lengths.max()) < lengths)}
