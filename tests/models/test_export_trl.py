"""`export --to trl`, whose script runs in the real TRL."""

import json
import os
import runpy
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
import yaml
from commands import benchloom, local, query, write_campaign
from handover import export, measure, new_run, store, train
from hypothesis import given
from hypothesis import strategies as st
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchloom._core.errors import InputError
from benchloom._formats.trl import data, keys, script
from benchloom.tasks.kinds.train.config import Train

pytest.importorskip("trl")

BFLOAT16 = {"precision": "bfloat16", "weight_precision": "bfloat16"}


@pytest.fixture(scope="module")
def common(tmp_path_factory, llama):
    path = tmp_path_factory.mktemp("talks") / "talks.jsonl"
    rows = [tiny.chat(f"Say {n}.", " ".join(tiny.WORDS[n % 7 :][: 1 + n % 5])) for n in range(60)]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    steps = {"warmup": 1, "iterations": 7, "learning_rate": 1e-2, "batch_size": 2, "seed": 3}
    return {"model": llama, "data": str(path), "max_length": 128, "held_out": 6, "evaluations": 1, **steps}


@pytest.fixture(scope="module")
def ran(common):
    return measure(**common)


def exported(ran, settings, **more):
    store(new_run(), ran, settings, **more)
    return export()


def config_in(folder):
    return yaml.safe_load((folder / "config.yaml").read_text())


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({"max_grad_norm": 0.5, "gradient_accumulation": 2}, 1e-4),  # These steps go into a second epoch.
        ({"lora": {"rank": 4, "alpha": 8}, "loss": "chunked", "gradient_checkpointing": True}, 1e-4),
        ({"lora": {"targets": ["v_proj"]}, "batching": "padded", "limit": 30, "epochs": 1.3}, 1e-4),
        ({"optimizer": "sgd", "learning_rate": 0.3, "architecture": {"num_hidden_layers": 1}}, 1e-4),
        ({"precision": "bfloat16", "attention": "eager"}, 0.02),
        (BFLOAT16, 0.02),
        (BFLOAT16 | {"lora": {"rank": 4}}, 0.02),
    ],
    ids=str,
)
def test_trl_reaches_the_measured_loss_and_saves_that_model(common, settings, tolerance):
    ran = measure(**common | settings)
    before, after = ran.metrics["initial_held_out_loss"], ran.metrics["held_out_loss"]
    assert after < 0.92 * before
    folder = exported(ran, common | settings)
    metrics = train(folder, "--max_steps", len(ran.column("loss")))
    assert metrics["held_out_loss"] == pytest.approx(after, rel=tolerance)
    if not settings.keys() & {"precision"}:
        model = (AutoPeftModelForCausalLM if "lora" in settings else AutoModelForCausalLM).from_pretrained(
            folder / "model"
        )
        names = runpy.run_path(str(folder / "train.py"))
        held_out = names["Dataset"].from_file(str(folder / "data/held_out.arrow"))
        assert names["mean_loss"](model, held_out, "cpu") == pytest.approx(after, rel=tolerance)


def test_a_wrong_learning_rate_is_told_apart_and_a_trained_model_is_not_overwritten(common, ran):
    folder = exported(ran, common)
    halved = train(folder, "--max_steps", 8, "--learning_rate", 5e-3)
    assert halved["held_out_loss"] > 1.04 * ran.metrics["held_out_loss"]
    with pytest.raises(SystemExit, match="model is not empty"):
        train(folder)
    with pytest.raises(SystemExit, match="batch size is for 2 process"):
        train(folder, "--processes", 2, into="other")
    with pytest.raises(InputError, match="is not empty"):
        export()
    assert train(folder, into="whole")["epoch"] == 1


def test_training_resumes_from_a_checkpoint_with_the_rounding_optimizers_state(common, ran):
    folder = exported(ran, common | BFLOAT16 | {"save_steps": 2})
    whole = train(folder, "--max_steps", 4)
    resumed = train(folder, "--max_steps", 4, "--resume_from_checkpoint", folder / "model/checkpoint-2", into="again")
    assert resumed["held_out_loss"] == whole["held_out_loss"]


def test_the_script_refuses_packs_that_its_attention_lets_see_each_other(llama):
    model = AutoModelForCausalLM.from_pretrained(llama)
    check = runpy.run_path(str(Path(script.__file__).with_name("train.py")))["check_packs"]
    check(model)
    model.register_forward_pre_hook(lambda _, args, inputs: (args, inputs | {"use_cache": True}), with_kwargs=True)
    with pytest.raises(SystemExit, match="see each other"):
        check(model)


def test_the_exported_optimizer_keeps_updates_that_bfloat16_is_too_coarse_for():
    make = runpy.run_path(str(Path(script.__file__).with_name("rounding.py")))["RoundedAdamW"]
    weight = torch.nn.Parameter(torch.ones(20_000, dtype=torch.bfloat16))
    optimizer = make([weight], 0, False, lr=1e-4, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.5)
    for _ in range(50):
        weight.grad = torch.ones_like(weight)
        optimizer.step()
    assert 1 - weight.float().mean().item() == pytest.approx(50 * 1.5e-4, rel=0.03)


@given(st.integers(1, 30), st.integers(1, 7), st.integers(1, 12), st.booleans())
def test_the_order_starts_with_the_measured_steps_and_leaves_no_row_out(rows, per_step, steps, has_costs):
    costs = np.arange(rows) % 4 if has_costs else None
    order = data._order(rows, per_step, costs, Train(model="any", seed=5), steps).tolist()
    measured = data.step_rows(rows, per_step, costs, 5)
    assert order[: steps * per_step] == [row for _ in range(steps) for row in next(measured)]
    assert set(order) == set(range(rows))
    assert len(order) == rows or steps * per_step > rows


def test_every_key_of_train_is_expressed_or_refused_or_only_for_measuring():
    assert sorted([*keys.IN_DATA, *keys.IN_CONFIG, *keys.ONLY_FOR_MEASURING, *keys.REFUSED]) == sorted(
        Train.model_fields
    )


@pytest.mark.parametrize(
    "stored",
    [
        {"optimizer": "muon", "attention": "varlen", "strategy": "fsdp", "precision": "float16", "weights": "random"},
        {"optimizer": "adafactor", "model": "preset:gpt2", "data": "random", "sequence_length": 8, "revision": "v1"},
        {"save": "async", "optimizer": "sgd", "weight_precision": "bfloat16"},
        {"runtime_env": {"pip": ["torch"]}, "a_later_key": 1, "lora": {"targets": ["lm_head"]}, "model": "/[hidden]"},
    ],
)
def test_each_setting_that_trl_cannot_express_is_refused_by_name(common, ran, stored):
    with pytest.raises(InputError, match="TRL cannot train tune as it was measured") as refusal:
        exported(ran, common, stored=stored)
    named = [line.strip().partition(":")[0].partition(".")[0] for line in str(refusal.value).splitlines()[1:]]
    assert sorted(named) == sorted(stored.keys() - {"weight_precision"})
    assert not Path("out").exists()


def test_a_model_that_is_not_causal_is_refused(common, ran, t5):
    with pytest.raises(InputError, match="model: it is for text to text"):
        exported(ran, common | {"model": t5})


def test_data_that_has_changed_or_gone_is_refused(common, ran):
    copy = Path(shutil.copy(common["data"], "talks.jsonl")).absolute()
    store(new_run(), ran, common | {"data": str(copy)})
    copy.write_text(copy.read_text().replace("cat", "cow"))
    with pytest.raises(InputError, match="data has changed since the run"):
        export()
    copy.unlink()
    with pytest.raises(InputError, match=r"where they were. data: there is no file .*talks.jsonl"):
        export()
    with pytest.raises(InputError, match="way to pack it has changed"):
        exported(ran, common | {"max_length": 64})
    assert not Path("out").exists()


def test_the_found_batch_size_and_users_text_arrive_and_secrets_do_not(common, capsys):
    odd = str(Path(shutil.copytree(common["model"], "no: 'a\" #%s {x}\nb")).absolute())
    env = {"SWITCH": "no", "SMALL": "1e-5", "HF_TOKEN": "hf_" + "aB3dE5gH7j" * 3}
    settings = common | {"model": odd, "batch_size": "auto", "limit": 16, "learning_rate": 2e-5, "env": env}
    ran = measure(**settings | {"env": {}})
    store(new_run(), ran, settings, params={"note": "x\nlearning_rate: 1"})
    config = config_in(folder := export("a [folder]"))
    assert config["per_device_train_batch_size"] == ran.details["batch_size"] > 1
    assert (config["model_name_or_path"], config["learning_rate"]) == (odd, 2e-5)
    assert config["env"] == {"SWITCH": "no", "SMALL": "1e-5"}
    said = capsys.readouterr().err
    assert "set these variables yourself: HF_TOKEN" in said
    assert "only the first 16 rows" in said
    assert train(folder, "--max_steps", 1)["held_out_loss"] > 0


def test_the_settings_of_a_gpu_are_stated(common, ran, capsys):
    on_gpu = tiny.Ran("ok", None, ran.records | {"ranks": [ran.records["ranks"][0] | {"device": "cuda:0"}]}, None)
    stored = {"strategy": "fsdp", "precision": "tf32", "compile": "blocks"}
    config = config_in(exported(on_gpu, common, stored=stored))
    expected = {"use_cpu": False, "tf32": True, "bf16": False, "fsdp": True, "compile_blocks": True}
    assert {key: config[key] for key in expected} == expected
    said = capsys.readouterr().err
    assert "torchrun --nproc-per-node 1 " in said
    assert "--attn_implementation flash_attention_2" in said


def test_compiling_does_not_turn_float32_into_tf32(common, ran):
    config = config_in(exported(ran, common, stored={"compile": True}))
    assert (config["torch_compile"], config["tf32"]) == (True, False)


def test_the_winner_or_a_named_case_is_chosen(common, ran, capsys):
    run, useless = new_run(), common | {"learning_rate": 0.0}
    store(run, measure(**useless), useless, params={"learning_rate": 0.0, "lora": None})
    store(run, ran, common, params={"learning_rate": 0.01, "lora": None})
    assert config_in(export("winner"))["learning_rate"] == 0.01
    assert "no sure winner" not in capsys.readouterr().err
    for number, name in enumerate(
        ["learning_rate=0", "lora=null,learning_rate=0.0", "tune[learning_rate=0.0, lora=null]"]
    ):
        assert config_in(export(f"named-{number}", case=name))["learning_rate"] == 0
    with pytest.raises(InputError, match=r"(?s)fits several cases.*tune\[learning_rate=0.0, lora=null\]"):
        export(case="lora=null")
    with pytest.raises(InputError, match="No case of a train step fits"):
        export(case="learning_rate={")

    store(run, ran, common, params={"learning_rate": 0.01, "lora": "twin"})
    export("unsure")
    assert "There is no sure winner" in capsys.readouterr().err

    for seed, status in enumerate(["ok", "failed"]):
        store(run, ran, common, "other", {"seed": seed}, stored={"held_out": None}, status=status)
    with pytest.raises(InputError, match=r"several train steps\. Choose one with --step: other, tune"):
        export()
    with pytest.raises(InputError, match=r"(?s)other has no winner.*Give --case"):
        export(step="other")
    with pytest.raises(InputError, match=r"No trial of other\[seed=1\] passed"):
        export(case="seed=1")


@pytest.mark.slow
def test_a_campaign_on_two_ranks_with_a_pack_step_trains_alike_in_trl(tmp_path, common):
    pack = {"kind": "pack", "data": common["data"], "tokenizer": common["model"], "chat_template": "plain"}
    pack |= {"overlength": "truncate", "matrix": {"max_length": [34, 96]}}
    tune = {key: value for key, value in common.items() if key != "max_length"}
    tune |= {"kind": "train", "data": {"step": "packs"}, "ranks": 2, "gpus": 0, "exclude": [{"packs.max_length": 34}]}
    ran = benchloom("run", write_campaign(tmp_path, {"packs": pack, "tune": tune}, repeats=1), env=local())
    assert ran.returncode == 0, ran.stderr
    assert "torchrun --nproc-per-node 2" in benchloom("export", "--to", "trl", "-o", "out").stderr
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={port}"]
    command = [*launcher, "--master-addr=127.0.0.1", "out/train.py", "--max_steps=8"]
    subprocess.run(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, check=True, timeout=900)
    [(measured,)] = query("results", "select value from metrics where metric = 'held_out_loss'")
    reached = json.loads(Path("out/model/train_results.json").read_text())["held_out_loss"]
    assert reached == pytest.approx(measured, rel=1e-4)
    assert "user: Hi" in AutoTokenizer.from_pretrained("out/model").apply_chat_template(
        conversation=tiny.chat("Hi")["messages"], tokenize=False
    )
