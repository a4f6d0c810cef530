"""A measured case, in the keys of TRL's config. It states every setting in which TRL's default differs."""

from typing import Any

from benchloom._core.masking import has_mark
from benchloom._formats.trl.cases import Measured
from benchloom._formats.trl.data import Length
from benchloom._formats.trl.sources import commit_of
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.models.blueprint import LAYER_DROPS, Blueprint

Settings = dict[str, Any]

# torch's defaults, with which `train` runs.
_OPTIMIZERS: dict[str, Settings] = {
    "adamw": {
        "optim": "adamw_torch_fused",
        "adam_beta1": 0.9,
        "adam_beta2": 0.999,
        "adam_epsilon": 1e-8,
        "weight_decay": 0.01,
    },
    "sgd": {"optim": "sgd", "weight_decay": 0.0},
}


def sections(case: Measured, config: Train, blueprint: Blueprint, length: Length) -> dict[str, Settings]:
    """The config's keys, under the comment that heads them."""
    epochs = {"num_train_epochs": 1} if length.is_one_epoch else {"max_steps": length.steps}
    return {
        "The model": _model(case, config, blueprint) | _adapters(config),
        "The rows in data/ are tokenized, labelled and packed as measured, and data/order.npy has their order.": {
            "dataset_kwargs": {"skip_prepare_dataset": True},
            "max_length": None,
            "packing": False,
            "padding_free": config.packed and attention(case).startswith("flash"),
            "train_sampling_strategy": "sequential",
        },
        f"This makes {length.steps} steps, of which the run measured the first {case.steps}.": epochs,
        "A step": _step(config, blueprint),
        "The machine. `processes` and `compile_blocks` are keys of train.py.": _machine(case, config, blueprint),
        "The trained model goes to this folder, beside train.py.": {
            "output_dir": "model",
            "save_strategy": "steps" if config.save and length.steps > config.save_steps else "no",
            "save_steps": config.save_steps,
            "save_total_limit": 2,
            "report_to": "none",
        },
    }


def attention(case: Measured) -> str:
    """The attention that the case ran with. SDPA with a mask computes the same as Benchloom's own `varlen`."""
    used = case.details.get("attention") or "eager"
    return "sdpa" if used == "varlen" else str(used)


def variables(case: Measured) -> dict[str, str]:
    return {**(case.config.get("runtime_env") or {}).get("env_vars", {}), **case.config.get("env", {})}


def _model(case: Measured, config: Train, blueprint: Blueprint) -> Settings:
    changes = config.architecture | {name: 0.0 for name in LAYER_DROPS if hasattr(blueprint.config, name)}
    return {
        "model_name_or_path": config.model,
        **({"model_revision": commit} if (commit := commit_of(case, "model")) else {}),
        **({"model_init_kwargs": changes} if changes else {}),
        "dtype": config.weight_precision,
        "attn_implementation": attention(case),
    }


def _adapters(config: Train) -> Settings:
    if not (lora := config.lora):
        return {"use_peft": False}
    return {
        "use_peft": True,
        "lora_r": lora.rank,
        "lora_alpha": lora.alpha or lora.rank,
        "lora_dropout": 0.0,
        "lora_target_modules": lora.targets or ["all-linear"],
    }


def _step(config: Train, blueprint: Blueprint) -> Settings:
    # TRL adds a router's loss unasked, where the model does so only if its config says so.
    lacks_router_loss = getattr(blueprint.text_config, "output_router_logits", None) is False
    return {
        "per_device_train_batch_size": config.rows_per_batch,
        "gradient_accumulation_steps": config.gradient_accumulation,
        "loss_type": "nll",  # TRL computes it in chunks, and both of Benchloom's losses equal it.
        **({"router_aux_loss_coef": 0.0} if lacks_router_loss else {}),
        "learning_rate": config.learning_rate,
        "lr_scheduler_type": "constant",
        "warmup_steps": 0,
        **_OPTIMIZERS[config.optimizer],
        "max_grad_norm": config.max_grad_norm or 0.0,
        "seed": config.seed,
    }


def _machine(case: Measured, config: Train, blueprint: Blueprint) -> Settings:
    settings: Settings = {
        "processes": case.processes,
        "use_cpu": case.on_cpu,
        "bf16": config.precision == "bfloat16" and config.weight_precision == "float32",  # It means autocast.
        "fp16": config.precision == "float16",
        "tf32": config.precision == "tf32",  # If this is unset, torch_compile turns it on.
        "gradient_checkpointing": config.gradient_checkpointing,
        "torch_compile": config.compile is True,
        "compile_blocks": config.compile == "blocks",
    }
    if config.strategy == "fsdp":
        settings |= {"fsdp": True, "fsdp_config": {"version": 2}}
    elif case.processes > 1:
        settings["ddp_find_unused_parameters"] = bool(blueprint.config.sub_configs)
        settings |= {"ddp_backend": "gloo"} if case.on_cpu else {}
    plain = {name: value for name, value in variables(case).items() if not has_mark(value)}
    return settings | ({"env": plain} if plain else {})
