"""BLEU and ROUGE, on a scale of 0 to 100."""

from collections.abc import Iterator
from statistics import fmean

from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.metrics.bleu import BLEU

from benchloom.tasks.rows import Details, Flag, Metric, Row

_ROUGES = ("rouge1", "rouge2", "rougeL")


def scores(texts: list[str], references: list[str]) -> Iterator[Row]:
    """sacrebleu's default corpus BLEU, and the mean stemmed F1 of rouge_score."""
    scorer = RougeScorer(_ROUGES, use_stemmer=True)
    rouges = [scorer.score(reference, text) for text, reference in zip(texts, references, strict=True)]
    bleu = BLEU()
    yield Metric("bleu", bleu.corpus_score(texts, [references]).score, better="higher")
    yield Details({"bleu_signature": str(bleu.get_signature())})
    for name in _ROUGES:
        yield Metric(name, 100 * fmean(rouge[name].fmeasure for rouge in rouges), better="higher")
    letters = [letter for reference in references for letter in reference if letter.isalpha()]
    if 2 * sum(map(str.isascii, letters)) < len(letters):  # rouge_score sees only a to z and digits.
        yield Flag("rouge-ignores-script")
