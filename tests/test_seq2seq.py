import itertools
from pathlib import Path

import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer
from tiny import run_here

from benchloom._errors import InputError
from benchloom.tasks.clock import Clock
from benchloom.tasks.rows import Flag, Metric
from benchloom.tasks.seq2seq.corpus import read_corpus
from benchloom.tasks.seq2seq.detokenizers import Inline
from benchloom.tasks.seq2seq.generator import until_end
from benchloom.tasks.seq2seq.scores import scores


@pytest.fixture
def summarize(tmp_path, t5, news):
    return lambda **keys: run_here("seq2seq", tmp_path, **{"model": t5, "data": news, "task": "summarization", **keys})


@pytest.fixture(scope="module")
def one_by_one(t5, news):
    """Plain `generate` on each line alone: its text, and its number of new tokens."""
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(t5), AutoModelForSeq2SeqLM.from_pretrained(t5)
    options = {"max_length": 30, "num_beams": 2, "no_repeat_ngram_size": 2}
    lines = Path(f"{news}.source").read_text().splitlines()
    outputs = [model.generate(tokenizer(f"big red {x}", return_tensors="pt").input_ids, **options)[0] for x in lines]
    return [tokenizer.decode(ids, skip_special_tokens=True) for ids in outputs], [len(ids) - 1 for ids in outputs]


@pytest.mark.parametrize("batch_size", [1, 4, 32])
def test_each_input_gets_its_own_output_whatever_the_batch_size(summarize, one_by_one, batch_size):
    texts, lengths = one_by_one
    assert min(len(set(texts)), len(set(lengths))) > 1
    ran = summarize(batch_size=batch_size)
    steady = [row for row in ran.records["iterations"] if not row["warmup"]]
    assert (ran.column("sample", "outputs"), ran.column("text", "outputs")) == (list(range(11)), texts)
    assert (sum(row["samples"] for row in steady), sum(row["tokens"] for row in steady)) == (11, sum(lengths))


def test_the_last_batch_waits_for_the_detokenizers(summarize, monkeypatch):
    ticks, drain = itertools.count(), Inline.drain
    monkeypatch.setattr(Clock, "now", lambda _: next(ticks))
    monkeypatch.setattr(Inline, "drain", lambda pool: (next(ticks), drain(pool))[1])
    assert summarize(batch_size=4, warmup=0).column("seconds") == [1, 1, 2]


def test_padding_with_the_end_token_is_not_counted():
    assert [until_end(ids, {1}) for ids in ([1, 1, 1], [5, 0, 1], [5, 6, 7])] == [[1], [5, 0, 1], [5, 6, 7]]


def test_the_users_options_outrank_the_tasks(summarize):
    ran = summarize(num_beams=1, generation={"max_new_tokens": 3, "min_new_tokens": 3}, warmup=0)
    assert (ran.column("tokens"), ran.records["details"][0]["generation"]["num_beams"]) == ([33], 1)


def test_outputs_cut_by_the_length_limit_are_counted_without_the_warm_up(summarize):
    ran = summarize(generation={"max_new_tokens": 3, "min_new_tokens": 3})
    assert (ran.metrics["truncated_outputs"], "truncated-outputs" in ran.flags) == (11, True)


def test_truncated_and_empty_inputs_are_flagged(summarize):
    ran = summarize(max_source_length=8)  # Two of prefix, one to end, and room for five words.
    assert ran.metrics["truncated_inputs"] == 2
    assert ran.flags >= {"truncated-inputs", "empty-inputs"}


@pytest.mark.parametrize(
    ("task", "message"),
    [(None, "Set task to one of: summarization"), ("summarisation", "Did you mean 'summarization'")],
)
def test_a_model_with_tasks_must_be_given_one_of_them(summarize, task, message):
    assert message in summarize(task=task).error


def test_a_decoder_only_model_is_refused(summarize, llama):
    assert "is not an encoder-decoder" in summarize(model=llama).error


def test_scores_cover_every_output_and_equal_the_libraries():
    references = ["The cats sat on the mat today.", "A dog runs under the big tree."]
    texts = [references[0], "Dogs running, nonsense"]
    values = {row.name: row.value for row in scores(texts, references) if isinstance(row, Metric)}
    second = RougeScorer(["rouge1"], use_stemmer=True).score(references[1], texts[1])["rouge1"].fmeasure
    assert 0 < values["bleu"] == sacrebleu.corpus_bleu(texts, [references]).score < 100
    assert values["rouge1"] == pytest.approx(50 * (1 + second))
    assert second > 0


def test_rouge_on_a_script_that_it_cannot_see_is_flagged():
    assert Flag("rouge-ignores-script") in scores(["你好世界"], ["你好世界"])


def test_only_line_feeds_end_a_sample_and_unequal_files_are_refused(tmp_path):
    (tmp_path / "a.source").write_bytes("\ufeffone\u2028two\x0c\r\n\r\nthree".encode())
    assert vars(read_corpus("a", None)) == {"sources": ["one\u2028two\x0c", "", "three"], "references": None}
    (tmp_path / "a.target").write_text("1\n2\n")
    with pytest.raises(InputError, match=r"a\.source has 3 lines and a\.target has 2"):
        read_corpus("a", 1)


def test_real_pairs_stay_aligned(real_data):
    corpus = read_corpus(str(real_data / "seq2seq" / "ntrex_en_de" / "test"), None)
    assert len(corpus.sources) == len(corpus.references) == 1997
    assert not any("\r" in line for line in corpus.sources + corpus.references)
