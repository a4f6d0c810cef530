"""What becomes of each key of `train` in an export, and which values TRL cannot express."""

from collections.abc import Iterator

from benchloom._core.inputs import PRESET
from benchloom._core.masking import has_mark
from benchloom._formats.trl.cases import Measured

IN_DATA = (
    *("data", "columns", "tokenizer", "max_length", "limit", "batching", "held_out", "held_out_length"),
    *("warmup", "iterations", "duration", "epochs"),  # The measured steps come first in the order of the rows.
)
IN_CONFIG = (
    *("model", "weights", "architecture", "attention", "precision", "weight_precision", "lora", "loss", "seed"),
    *("optimizer", "learning_rate", "max_grad_norm", "batch_size", "gradient_accumulation"),
    *("gradient_checkpointing", "compile", "strategy", "nodes", "gpus", "ranks", "env", "runtime_env"),
    *("save", "save_steps"),
)
ONLY_FOR_MEASURING = (
    *("threads", "timeout", "retries", "placement", "group_by", "spread", "parallel", "labels", "expect", "lockstep"),
    *("profile", "log_every", "must_fit", "price_per_gpu_hour", "evaluations", "target_loss", "save_folder"),
)
REFUSED = {
    "revision": "TRL does not take its files from a git revision. Check the revision out, and run without the key",
    **dict.fromkeys(("sequence_length", "image_size"), "it shapes random data, of which there is nothing to learn"),
}


def refusals(case: Measured) -> Iterator[str]:
    """A line for each setting that an export cannot keep, with its key and the reason."""
    config = case.config
    for key, value in config.items():
        if key in REFUSED and value is not None:
            yield f"{key}: {REFUSED[key]}."
        elif key not in (*IN_DATA, *IN_CONFIG, *ONLY_FOR_MEASURING, *REFUSED):
            yield f"{key}: this release of Benchloom does not know the key. Upgrade it."
        elif key not in ("env", "runtime_env", *ONLY_FOR_MEASURING) and has_mark(value):
            yield f"{key}: it holds a secret, which the run did not store."
    yield from (f"{line}." for line, applies in _limits(case).items() if applies)


def _limits(case: Measured) -> dict[str, object]:
    get = case.config.get
    targets, optimizer = (get("lora") or {}).get("targets") or (), get("optimizer")
    return {
        "data: random: there is nothing to learn from it. Set data": get("data") == "random",
        f"model: {get('model')}: a preset has no checkpoint to fine-tune": get("model", "").startswith(PRESET),
        "weights: random: TRL fine-tunes a checkpoint. Remove weights": get("weights") == "random",
        "attention: varlen: it is Benchloom's own. TRL's nearest is flash_attention_2": get("attention") == "varlen",
        "optimizer: muon: TRL has no Muon. Use adamw or sgd": optimizer == "muon",
        "optimizer: adafactor: TRL's has another update rule than torch's. Use adamw or sgd": optimizer == "adafactor",
        "optimizer: sgd: TRL's would lose the small updates of bfloat16 weights. Use adamw, or float32 weights": (
            optimizer == "sgd" and get("weight_precision") == "bfloat16"
        ),
        "save: async: TRL waits for each checkpoint. Use blocking": get("save") == "async",
        "lora.targets: TRL trains no adapter on lm_head. Leave that out": "lm_head" in targets,
        "precision: float16: TRL has it only on a GPU": get("precision") == "float16" and case.on_cpu,
        "strategy: fsdp: TRL shards only on GPUs. Use ddp": get("strategy") == "fsdp" and case.on_cpu,
        "runtime_env: TRL's config can hold only its env_vars. Install the rest, and run without it": (
            set(get("runtime_env") or ()) - {"env_vars"}
        ),
    }
