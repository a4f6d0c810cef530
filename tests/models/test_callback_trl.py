"""`ThroughputCallback`, in TRL's real trainers. The tokenizer makes a token of each byte."""

import pytest
import transformers
from commands import query
from datasets import Dataset
from peft import LoraConfig

from benchloom import ThroughputCallback

trl = pytest.importorskip("trl")

COUNTS = "select samples, tokens, target_tokens from iterations order by iteration"
LOSSES = "select loss from iterations order by iteration"
QUIET = {"use_cpu": True, "bf16": False, "disable_tqdm": True, "save_strategy": "no", "report_to": []}
START = 1  # The token that the tokenizer puts before a text.


def trained(method, model, rows, *, lora=False, more=None, **settings):
    """Two steps, each on two batches of two rows."""
    steps = {"max_steps": 2, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "logging_steps": 1}
    job = getattr(trl, f"{method}Trainer")(
        model=model,
        args=getattr(trl, f"{method}Config")("out", **QUIET, **steps, **settings),
        train_dataset=Dataset.from_list(rows),
        processing_class=transformers.AutoTokenizer.from_pretrained(model),
        peft_config=LoraConfig(task_type="CAUSAL_LM", r=2) if lora else None,
        callbacks=[ThroughputCallback(warmup=0, results="results")],
        **more or {},
    )
    job.train()
    return job


@pytest.mark.parametrize(
    ("settings", "samples"), [({}, 4), ({"lora": True}, 4), ({"packing": True, "max_length": 12}, 8)], ids=str
)
def test_sft_has_its_samples_and_its_loss(llama, settings, samples):
    job = trained("SFT", llama, [{"input_ids": [5, 6, 7, 8, 9, 10]}] * 16, **settings)
    assert query("results", COUNTS) == [(samples, 6 * samples, 5 * samples)] * 2
    losses = [loss for (loss,) in query("results", LOSSES)]
    assert losses == pytest.approx([log["loss"] for log in job.state.log_history[:2]], rel=1e-5)


def test_padding_free_batches_pass_the_check_of_packs_unless_the_model_lets_them_leak(llama):
    rows, settings = [{"input_ids": [5, 6, 7, 8, 9, 10]}] * 8, {"padding_free": True, "max_length": None}
    assert trained("SFT", llama, rows, **settings).state.global_step == 2
    transformers.BloomForCausalLM(transformers.BloomConfig(vocab_size=259, hidden_size=16)).save_pretrained("bloom")
    transformers.AutoTokenizer.from_pretrained(llama).save_pretrained("bloom")
    with pytest.raises(ValueError, match="attend to each other"):
        trained("SFT", "bloom", rows, **settings)


def test_sfts_second_pass_for_its_own_metrics_does_not_count(llama):
    trained("SFT", llama, [{"input_ids": [5, 6, 7, 8, 9, 10]}] * 8, label_smoothing_factor=0.1, loss_type="nll")
    assert query("results", COUNTS) == [(4, 24, None)] * 2


@pytest.mark.parametrize("lora", [False, True])
def test_dpo_has_both_answers_of_each_pair_and_not_the_references_pass(llama, lora):
    trained("DPO", llama, [{"prompt": "abc", "chosen": "de", "rejected": "fghi"}] * 8, lora=lora)
    answers = (2 + 1) + (4 + 1)  # Each gets an end token.
    assert query("results", COUNTS) == [(8, 4 * (2 * (START + 3) + answers), 4 * answers)] * 2
    assert query("results", LOSSES) == [(None,)] * 2  # The model's cross-entropy is not what DPO trains on.


@pytest.mark.parametrize("settings", [{}, {"lora": True, "beta": 0.1, "num_iterations": 2}], ids=str)
def test_grpo_has_each_completion_once_and_not_its_generation(llama, settings):
    def reward(completion_ids, **_):
        return [float(ids[0]) for ids in completion_ids]

    lengths = {"max_completion_length": 5, "generation_kwargs": {"min_new_tokens": 5}, "num_generations": 2}
    trained("GRPO", llama, [{"prompt": "abc"}] * 8, more={"reward_funcs": reward}, **lengths, **settings)
    assert query("results", COUNTS) == [(4, 4 * (START + 3 + 5), 4 * 5)] * 2
    assert query("results", LOSSES) == [(None,)] * 2
