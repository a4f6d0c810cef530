"""BLEU and ROUGE, on a scale of 0 to 100: counted sample by sample, and added up at the end."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.metrics.bleu import BLEU

from benchloom._core.rows import Details, Flag, Metric, Row

_ROUGES = ("rouge1", "rouge2", "rougeL", "rougeLsum")
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_SENTENCE_END = r"""([.!?]["')]?)\s+"""


class SampleScores(NamedTuple):
    """One sample's share of the scores."""

    matches: list[int]  # For each size of n-gram.
    ngrams: list[int]
    length: int
    reference_length: int
    rouges: dict[str, float]


class Scorer:
    def __init__(self) -> None:
        self._bleu, self._rouge = BLEU(), RougeScorer(_ROUGES, use_stemmer=True)

    def score(self, text: str, reference: str) -> SampleScores:
        bleu = self._bleu.corpus_score([text], [[reference]])
        rouges = self._rouge.score(_by_sentence(reference), _by_sentence(text))
        f1 = {name: rouge.fmeasure for name, rouge in rouges.items()}
        return SampleScores(bleu.counts, bleu.totals, bleu.sys_len, bleu.ref_len, f1)


def scores(samples: list[SampleScores], texts: list[str], references: list[str]) -> Iterator[Row]:
    """sacrebleu's corpus BLEU, and the mean stemmed F1 of rouge_score if it can read the references."""
    scripts = _scripts(references)
    yield from _bleu(samples, texts, references, scripts)
    if 2 * scripts["ASCII"] < scripts.total():  # rouge_score sees only a to z and digits.
        yield Flag("rouge-ignores-script")
        return
    for name in _ROUGES:
        yield Metric(name, 100 * fmean(sample.rouges[name] for sample in samples), better="higher")
    yield Details({"rouge": {"stemmer": "porter", "sentence_end": _SENTENCE_END}})


def _bleu(samples: list[SampleScores], texts: list[str], references: list[str], scripts: Counter[str]) -> Iterator[Row]:
    """The tallies count words between spaces. In a script that has no spaces, characters are counted afresh."""
    unspaced = {script: scripts[script] for script in _UNSPACED}
    if 2 * sum(unspaced.values()) > scripts.total():
        bleu = BLEU(tokenize="zh" if unspaced["CJK"] > 0.9 * sum(unspaced.values()) else "char")
        total = bleu.corpus_score(texts, [references])
    else:
        matches, ngrams, lengths, reference_lengths, _ = zip(*samples, strict=True)
        bleu = BLEU(references=[references[:1]])  # Its signature tells the number of references.
        sums = ([sum(column) for column in zip(*rows, strict=True)] for rows in (matches, ngrams))
        total = bleu.compute_bleu(next(sums), next(sums), sum(lengths), sum(reference_lengths), bleu.smooth_method)
    yield Metric("bleu", total.score, better="higher")
    yield Details({"bleu_signature": str(bleu.get_signature())})


def _scripts(texts: list[str]) -> Counter[str]:
    """Count the letters of each script, which is the first word of a letter's name in Unicode, or ASCII."""
    scripts: Counter[str] = Counter()
    for letter, count in Counter("".join(texts)).items():
        if letter.isalpha():
            scripts["ASCII" if letter.isascii() else unicodedata.name(letter, "").partition(" ")[0]] += count
    return scripts


def _by_sentence(text: str) -> str:
    """Put each sentence on a line of its own, as rougeLsum expects. The other scores are not affected."""
    return re.sub(_SENTENCE_END, "\\1\n", text)
