"""Whole seq2seq runs: baselines, several ranks and the summary."""

import pytest
import sacrebleu
from commands import benchloom, local, query, write_campaign
from rouge_score.rouge_scorer import RougeScorer

from benchloom import connect
from benchloom._core.units import ratio


class TestARun:
    """Plain `generate` in one process, beside the fast engine on two ranks, of which one has no last batch."""

    @pytest.fixture(scope="class")
    @classmethod
    def results(cls, tmp_path_factory, t5, news):
        folder = tmp_path_factory.mktemp("seq2seq")
        step = {"kind": "seq2seq", "model": t5, "task": "summarization", "data": news, "loss": True, "threads": 1}
        step |= {"batch_size": 5, "max_source_length": 8, "detokenizers": 0}
        step["matrix"] = {"engine": ["transformers", "fast"], "ranks": [1, 2]}
        step["exclude"] = [{"engine": "transformers", "ranks": 2}, {"engine": "fast", "ranks": 1}]
        result = benchloom("run", write_campaign(folder, {"s": step}), env=local(), cwd=folder)
        assert result.returncode == 0, result.stderr
        return folder / "results"

    @pytest.fixture
    def rows(self, results):
        return connect(results).sql("from seq2seq_summary order by engine desc").to_arrow_table().to_pylist()

    def test_every_column_is_filled(self, results, rows):
        empty = {name for row in rows for name, value in row.items() if value is None}
        assert empty == {"node", "device", "samples_per_second_low", "samples_per_second_high"}
        assert rows[1]["speedup"] == rows[1]["samples_per_second"] / rows[0]["samples_per_second"]
        [printed] = results.glob("runs/*/summary/summary.md")
        [line] = (line for line in printed.read_text().splitlines() if line.startswith("| fast | 2 |"))
        assert f"| {ratio(rows[1]['speedup'])} | could not tell |" in line
        assert "| 100% |" in line
        assert rows[0]["warning"].startswith("11 samples are too few")
        assert all(
            row["waiting_seconds"] < row["runtime_seconds"] < row["runtime_with_loading_seconds"] for row in rows
        )

    def test_ranks_share_the_samples_and_change_no_result(self, results, rows):
        one, two = rows
        alike = ("samples", "tokens", "bleu", "rouge1", "rougeLsum", "truncated_inputs", "truncated_outputs", "flags")
        assert [two[name] for name in alike] == [one[name] for name in alike]
        assert (two["identical_share"], two["loss"]) == (1, pytest.approx(one["loss"]))
        assert query(results, "select list(sample) from outputs group by trial_id") == [(list(range(11)),)] * 2
        shares = "select sum(samples) as n from iterations where not warmup group by trial_id, rank order by n"
        assert query(results, shares) == [(5,), (6,), (11,)]

    def test_rates_are_over_the_slowest_ranks_whole_time(self, results, rows):
        sql = "select case_id, rank, sum(seconds) from iterations join trials using (trial_id) where not warmup"
        totals = query(results, f"{sql} group by all")
        for row in rows:
            seconds = max(total for case_id, _, total in totals if case_id == row["case_id"])
            rates = (row["runtime_seconds"], row["samples_per_second"], row["tokens_per_second"])
            assert rates == pytest.approx((seconds, 11 / seconds, row["tokens"] / seconds))

    def test_the_scores_are_those_of_the_stored_outputs(self, results, rows):
        pairs = query(
            results, "select reference, text from outputs join trials using (trial_id) where params.ranks = 2"
        )
        references, texts = zip(*pairs, strict=True)
        rouges = [RougeScorer(["rougeLsum"], use_stemmer=True).score(*pair)["rougeLsum"].fmeasure for pair in pairs]
        assert rows[1]["bleu"] == sacrebleu.corpus_bleu(texts, [references]).score > 0
        assert rows[1]["rougeLsum"] == pytest.approx(100 * sum(rouges) / 11)
