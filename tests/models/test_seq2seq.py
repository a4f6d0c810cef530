"""The seq2seq kind in one process: its pipeline, models, engines and scores."""

import json
import math
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import sacrebleu
import tiny_seq2seq
import torch
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer
from tiny import WORDS, run_here
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, MBart50Tokenizer, NllbTokenizer

from benchloom._core.rows import Flag, Metric
from benchloom.tasks.decoding.detokenizers import Inline
from benchloom.tasks.decoding.engine import Plain, until_end
from benchloom.tasks.decoding.pipeline import deal
from benchloom.tasks.decoding.presets import PRESETS
from benchloom.tasks.decoding.scores import Scorer, scores
from benchloom.tasks.decoding.standins import standin_network
from benchloom.tasks.hardware.clock import Clock
from benchloom.tasks.kinds.seq2seq.config import Seq2seq
from benchloom.tasks.kinds.seq2seq.languages import use_languages

ENGINES = ["transformers", "fast", "ctranslate2"]
ENGLISH_TO_ROMANIAN = {"source_language": "en_XX", "target_language": "ro_RO"}


@pytest.fixture
def run(tmp_path, news):
    return lambda **keys: run_here("seq2seq", tmp_path, **{"data": news, "warmup": 0, **keys})


@pytest.fixture
def summarize(run, t5):
    return lambda **keys: run(**{"model": t5, "task": "summarization", **keys})


@pytest.fixture(scope="module")
def models(tmp_path_factory, t5):
    """The keys of a step, for each family."""
    return {
        "t5": {"model": t5, "task": "summarization"},
        "bart": {"model": tiny_seq2seq.saved(tmp_path_factory.mktemp("bart"), "bart", forced_bos_token_id=0)},
        "mbart": {"model": tiny_seq2seq.saved(tmp_path_factory.mktemp("mbart"), "mbart"), **ENGLISH_TO_ROMANIAN},
    }


def lines(news, ending):
    return Path(f"{news}.{ending}").read_text().splitlines()


@pytest.fixture(scope="module")
def one_by_one(t5, news):
    """Plain `generate` on each line alone: its text, and its number of new tokens."""
    tokenizer, model = AutoTokenizer.from_pretrained(t5), AutoModelForSeq2SeqLM.from_pretrained(t5)
    options = {"max_length": 30, "num_beams": 2, "no_repeat_ngram_size": 2}
    inputs = [tokenizer(f"big red {line}", return_tensors="pt").input_ids for line in lines(news, "source")]
    outputs = [model.generate(ids, **options)[0] for ids in inputs]
    return [tokenizer.decode(ids, skip_special_tokens=True) for ids in outputs], [len(ids) - 1 for ids in outputs]


class TestThePipeline:
    @pytest.mark.parametrize("engine", ["transformers", "fast"])
    @pytest.mark.parametrize(("batch_size", "sort"), [(1, True), (4, True), (4, False), (32, True)])
    def test_each_input_gets_its_own_output(self, summarize, one_by_one, engine, batch_size, sort):
        texts, lengths = one_by_one
        assert min(len(set(texts)), len(set(lengths))) > 1
        ran = summarize(engine=engine, batch_size=batch_size, sort=sort, warmup=1)
        steady = [row for row in ran.records["iterations"] if not row["warmup"]]
        assert (ran.column("sample", "outputs"), ran.column("text", "outputs")) == (list(range(11)), texts)
        for name, total in {"samples": 11, "tokens": sum(lengths)}.items():
            assert sum(row[name] for row in steady) == ran.metrics[name] == total

    @given(st.lists(st.text(max_size=9), min_size=1), st.integers(1, 9), st.booleans(), st.integers(1, 4))
    def test_every_sample_is_dealt_once(self, sources, size, sort, ranks):
        hands = [deal(sources, size, sort=sort, rank=rank, ranks=ranks) for rank in range(ranks)]
        assert sorted(sample for hand in hands for batch in hand for sample in batch) == list(range(len(sources)))
        assert {len(hand) for hand in hands} == {math.ceil(len(sources) / size / ranks)}
        assert {len(batch) for hand in hands for batch in hand[:-1]} <= {size}

    def test_sorting_puts_like_lengths_together(self):
        sources = ["a", "aaaa", "aa", "aaa"]
        assert [deal(sources, 2, sort=sort) for sort in (True, False)] == [[[1, 3], [2, 0]], [[0, 1], [2, 3]]]

    def test_the_rows_add_up_to_the_wall_time_and_tell_waiting_apart(self, summarize, monkeypatch):
        time = [0]

        def taking(seconds, owner, name):
            function = getattr(owner, name)
            monkeypatch.setattr(owner, name, lambda *given: (time.append(time[-1] + seconds), function(*given))[1])

        monkeypatch.setattr(Clock, "now", lambda _: time[-1])
        taking(100, Plain, "generate")
        taking(10, Inline, "submit")
        taking(1, Inline, "drain")
        ran = summarize(batch_size=4, warmup=1)
        assert ran.column("seconds") == [111, 110, 110, 111]
        assert [ran.metrics[f"{name}_seconds"] for name in ("loading", "runtime", "waiting")] == [1, 331, 31]

    def test_padding_with_the_end_token_is_not_counted(self):
        assert [until_end(ids, {1}) for ids in ([1, 1, 1], [5, 0, 1], [5, 6, 7])] == [[1], [5, 0, 1], [5, 6, 7]]

    @pytest.mark.parametrize("forced", [None, 1])
    def test_outputs_cut_by_the_length_limit_are_counted_without_the_warm_up(self, summarize, forced):
        ran = summarize(generation={"max_new_tokens": 3, "min_new_tokens": 3, "forced_eos_token_id": forced}, warmup=1)
        assert ran.metrics["truncated_outputs"] == 11
        assert "truncated-outputs" in ran.flags

    def test_truncated_and_empty_inputs_are_flagged(self, summarize):
        ran = summarize(max_source_length=8)  # Two of prefix, one to end, and room for five words.
        assert ran.metrics["truncated_inputs"] == 2
        assert ran.flags >= {"truncated-inputs", "empty-inputs"}

    @pytest.mark.parametrize(
        ("limit", "batch_size", "small"), [(999, 200, True), (1000, 250, False), (1000, 251, True)]
    )
    def test_a_small_set_is_flagged_and_one_without_references_has_no_scores(self, summarize, limit, batch_size, small):
        Path("many.source").write_text("cat\n" * limit)
        ran = summarize(data="many", batch_size=batch_size, generation={"max_new_tokens": 1})
        assert ("small-set" in ran.flags) == small
        assert "bleu" not in ran.metrics
        assert ran.metrics["samples"] == limit


class TestTasksAndLanguages:
    def test_the_users_options_outrank_the_tasks(self, summarize):
        ran = summarize(num_beams=1, generation={"max_new_tokens": 3, "min_new_tokens": 3})
        facts = ran.records["details"][0]
        assert (ran.column("tokens"), facts["prefix"], facts["split"]) == ([33], "big red ", "test")
        assert facts["generation"].items() >= {"num_beams": 1, "max_length": 4, "no_repeat_ngram_size": 2}.items()

    def test_null_unsets_an_option(self, summarize, one_by_one):
        assert summarize(generation={"length_penalty": None}).column("text", "outputs") == one_by_one[0]

    def test_a_prefix_can_stand_for_a_task(self, summarize, one_by_one):
        search = {"num_beams": 2, "generation": {"max_length": 30, "no_repeat_ngram_size": 2}}
        assert summarize(task=None, prefix="big red ", **search).column("text", "outputs") == one_by_one[0]
        assert summarize(prefix="dog ").column("text", "outputs") != one_by_one[0]

    def test_a_models_own_prefix_applies(self, run, tmp_path):
        folder = Path(tiny_seq2seq.saved(tmp_path / "bart", "bart"))
        keys = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(keys | {"prefix": "the "}))
        assert run(model=str(folder)).records["details"][0]["prefix"] == "the "

    def test_a_model_from_many_languages_must_be_told_the_source(self, news):
        tokenizer = MBart50Tokenizer()
        into_english = {"forced_bos_token_id": tokenizer.convert_tokens_to_ids("en_XX")}
        with pytest.raises(ValueError, match="Set source_language"):
            use_languages(tokenizer, Seq2seq(model="any", data=news), into_english)

    def test_mbart_reads_and_starts_with_its_language_codes(self, run, models, news):
        folder = models["mbart"]["model"]
        tokenizer = AutoTokenizer.from_pretrained(folder, src_lang="de_DE")
        inputs = tokenizer(lines(news, "source"), padding=True, return_tensors="pt")
        start = tokenizer.convert_tokens_to_ids("ro_RO")
        ids = AutoModelForSeq2SeqLM.from_pretrained(folder).generate(**inputs, decoder_start_token_id=start)
        ran = run(model=folder, source_language="de_DE", target_language="ro_RO")
        assert ran.column("text", "outputs") == tokenizer.batch_decode(ids, skip_special_tokens=True)
        assert ran.column("text", "outputs") != run(**models["mbart"]).column("text", "outputs")
        assert ran.records["details"][0].items() >= {"source_language": "de_DE", "target_language": "ro_RO"}.items()

    @pytest.mark.parametrize(
        ("kind", "source", "target"), [(MBart50Tokenizer, "de_DE", "ro_RO"), (NllbTokenizer, "deu_Latn", "ron_Latn")]
    )
    def test_later_models_have_the_target_language_forced_first(self, news, kind, source, target):
        tokenizer = kind()
        config = Seq2seq(model="any", data=news, source_language=source, target_language=target)
        options = use_languages(tokenizer, config, {})
        first_tokens = [tokenizer("").input_ids[0], options["forced_bos_token_id"]]
        assert (tokenizer.convert_ids_to_tokens(first_tokens), len(options)) == ([source, target], 1)

    @pytest.mark.parametrize(
        ("family", "keys", "message"),
        [
            ("t5", {"task": None}, "Set task to one of: summarization"),
            ("t5", {"task": "summarisation"}, "no task 'summarisation'. Did you mean 'summarization'"),
            ("t5", {"target_language": "ro_RO"}, "has no language codes"),
            ("t5", {"generation": {"max_new_token": 3}}, "no option 'max_new_token'. Did you mean 'max_new_tokens'"),
            ("t5", {"generation": {"max_new_tokens": "3"}}, "max_new_tokens must be a whole number"),
            ("t5", {"generation": {"early_stopping": "yes"}}, "must be true, false or never"),
            ("t5", {"engine": "ctranslate2", "generation": {"do_sample": True}}, "does not implement do_sample"),
            ("bart", {"max_source_length": 65}, "reads at most 64 tokens"),
            ("mbart", {"target_language": "ro"}, "no target_language 'ro'. Choose from: ro_RO"),
            ("mbart", {"source_language": "en_US"}, "no source_language 'en_US'. Did you mean 'en_XX'"),
            ("mbart", {"target_language": None}, "Set target_language to one of: ar_AR"),
        ],
    )
    def test_what_a_model_cannot_do_is_refused_by_name(self, run, models, family, keys, message):
        error = run(**models[family] | keys).error
        assert message in error
        assert "Traceback" not in error

    def test_a_decoder_only_model_is_refused(self, summarize, llama):
        assert "is not an encoder-decoder" in summarize(model=llama).error

    @pytest.mark.parametrize(
        ("keys", "message"),
        [
            ({"precision": "int8"}, "transformers engine has no int8"),
            ({"engine": "ctranslate2", "precision": "tf32"}, "ctranslate2 engine has no tf32"),
            ({"model": "preset:t5-bas"}, "Did you mean 'preset:t5-base'"),
            ({"model": "preset:t5-base", "engine": "ctranslate2"}, "Give a real model"),
            ({"model": "preset:t5-base", "loss": True}, "no meaningful loss"),
            ({"generation": {"num_return_sequences": 2}}, "exactly one output"),
        ],
    )
    def test_keys_that_cannot_work_are_refused_before_any_trial(self, news, keys, message):
        with pytest.raises(ValueError, match=message):
            Seq2seq(**{"model": "any", "data": news, **keys})


@pytest.mark.parametrize("family", ["t5", "bart", "mbart"])
class TestEngines:
    @pytest.mark.parametrize("lengths", [{}, {"min_new_tokens": 5, "max_new_tokens": 7}])
    def test_all_give_the_same_greedy_texts_and_loss(self, run, models, family, lengths):
        keys = {"num_beams": 1, "generation": {"no_repeat_ngram_size": 0, **lengths}, "loss": True, "batch_size": 2}
        plain, *others = (run(**models[family], **keys, limit=3, engine=engine) for engine in ENGINES)
        assert len(set(plain.column("text", "outputs"))) > 1
        for other in others:
            assert other.records["outputs"] == plain.records["outputs"]
            assert other.column("tokens") == plain.column("tokens")
            assert other.metrics["loss"] == pytest.approx(plain.metrics["loss"], rel=1e-4)

    def test_the_loss_is_the_models_own_over_all_reference_tokens(self, run, models, family):
        sources, references = ["the cat sat", "a dog", "mat"], ["big", "red tree under a mat", "the dog ran"]
        Path("own.source").write_text("\n".join(sources))
        Path("own.target").write_text("\n".join(references))
        keys = models[family]
        tokenizer = AutoTokenizer.from_pretrained(keys["model"], tgt_lang="ro_RO")
        prefixed = [("big red " if family == "t5" else "") + source for source in sources]
        inputs = tokenizer(prefixed, text_target=references, padding=True, return_tensors="pt")
        model = AutoModelForSeq2SeqLM.from_pretrained(keys["model"])
        inputs["decoder_input_ids"] = model.prepare_decoder_input_ids_from_labels(inputs.labels)
        ignored = torch.tensor([tokenizer.pad_token_id, tokenizer.convert_tokens_to_ids("ro_RO")])
        inputs.labels[torch.isin(inputs.labels, ignored)] = -100
        loss = model(**inputs).loss.item()
        metrics = run(**keys, data="own", loss=True, batch_size=2).metrics
        assert (metrics["loss"], metrics["perplexity"]) == pytest.approx((loss, math.exp(loss)), rel=1e-4)


def test_ctranslate2_gives_an_empty_line_an_empty_text_and_its_loss(run, models):
    keys = {**models["bart"], "generation": {"forced_eos_token_id": None}, "loss": True}
    ran = run(**keys, engine="ctranslate2")
    assert [sample for sample, text in enumerate(ran.column("text", "outputs")) if not text] == [3]
    assert ran.metrics["loss"] == pytest.approx(run(**keys).metrics["loss"], rel=1e-4)


def test_int8_is_a_slightly_different_model(summarize):
    exact, rounded = (summarize(engine="ctranslate2", precision=each, loss=True) for each in ("float32", "int8"))
    assert 1e-5 < abs(rounded.metrics["loss"] / exact.metrics["loss"] - 1) < 0.2


def test_a_missing_extra_is_named(summarize, monkeypatch):
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    assert "pip install 'benchloom[ctranslate2]'" in summarize(engine="ctranslate2").error


class TestPresets:
    @pytest.mark.parametrize(
        ("name", "millions"),
        [("t5-base", 223), ("bart-large-cnn", 406), ("distilbart-cnn-12-6", 306), ("mbart-large-en-ro", 611)],
    )
    def test_each_has_its_models_size(self, name, millions):
        with torch.device("meta"):
            assert round(standin_network(PRESETS[name], torch.float32).num_parameters() / 1e6) == millions

    @pytest.mark.parametrize(
        ("name", "task", "special_tokens"),
        [("t5-base", "translation_en_to_ro", 1), ("bart-large-cnn", None, 2), ("mbart-large-en-ro", None, 1)],
    )
    def test_outputs_are_as_long_as_references_and_have_no_quality(self, run, monkeypatch, name, task, special_tokens):
        narrow = {"d_model": 16, **(tiny_seq2seq.T5_SHAPE if task else tiny_seq2seq.BART_SHAPE)}
        monkeypatch.setitem(PRESETS, name, replace(PRESETS[name], shape=PRESETS[name].shape | narrow))
        Path("own.source").write_text("the cat\na dog ran far\n")
        Path("own.target").write_text("one, two\nthree\n")
        ran = run(model=f"preset:{name}", task=task, data="own", engine="fast")
        assert ran.metrics["tokens"] == 4 + 2 * special_tokens
        assert "random-weights" in ran.flags
        assert ({"bleu", "rouge1"} & ran.metrics.keys()) == set()
        assert ran.records["details"][0]["target_language"] == ("ro_RO" if "mbart" in name else None)


def scored(texts, references):
    rows = list(scores(list(map(Scorer().score, texts, references)), texts, references))
    return {row.name: row.value for row in rows if isinstance(row, Metric)}, rows


class TestScores:
    SENTENCES = st.lists(st.sampled_from([*WORDS[:4], "cats", "dog.", "\n", "&amp;"]), max_size=12).map(" ".join)

    @given(st.lists(st.tuples(SENTENCES, SENTENCES), min_size=1, max_size=5))
    def test_they_equal_the_libraries_on_the_whole_corpus(self, pairs):
        texts, references = map(list, zip(*pairs, strict=True))
        values, rows = scored(texts, references)
        bleu = sacrebleu.BLEU()
        assert values["bleu"] == bleu.corpus_score(texts, [references]).score
        assert str(bleu.get_signature()) in json.dumps([vars(row) for row in rows])
        for name in ("rouge1", "rouge2", "rougeL"):
            each = [RougeScorer([name], use_stemmer=True).score(*pair[::-1])[name].fmeasure for pair in pairs]
            assert values[name] == pytest.approx(100 * sum(each) / len(each))

    def test_rouge_lsum_forgives_swapped_sentences(self):
        values, _ = scored(['"The cat sat." A dog ran!'], ['A dog ran! "The cat sat."'])
        assert (values["rougeL"], values["rougeLsum"]) == (50, 100)

    @pytest.mark.parametrize(
        "reference", ["今天的天气很好", "きょうは雨です", "อากาศดี", "кот сидел на ковре весь день там"]
    )
    def test_another_script_gets_a_bleu_of_its_own_units_and_no_rouge(self, reference):
        """The text is the first six of the seven units, so only the penalty for brevity counts."""
        values, rows = scored([reference.rpartition(" ")[0] or reference[:6]], [reference])
        assert values == {"bleu": pytest.approx(100 * math.exp(1 - 7 / 6))}
        assert Flag("rouge-ignores-script") in rows

    def test_a_loss_needs_references(self, summarize):
        Path("bare.source").write_text("cat\n")
        assert "A loss needs references" in summarize(data="bare", loss=True).error

    def test_a_reference_beyond_the_models_positions_is_flagged(self, run, models):
        Path("long.source").write_text("cat\n")
        Path("long.target").write_text("cat " * 70)
        assert "truncated-references" in run(**models["bart"], data="long", loss=True).flags
