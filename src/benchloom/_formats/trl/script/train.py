"""Trains with TRL as config.yaml says, and saves the model. An option overrides a key, as in --max_steps 100."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from peft import get_peft_model
from peft.tuners.lora import LoraLayer
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.modeling_layers import GradientCheckpointingLayer
from trl import ModelConfig, SFTConfig, SFTTrainer, TrlParser, get_peft_config

HERE = Path(__file__).resolve().parent


@dataclass
class Extras:
    """The keys that TRL itself does not have."""

    processes: int = 1
    compile_blocks: bool = False


class Trainer(SFTTrainer):
    def get_decay_parameter_names(self, model: Any) -> list[str]:
        """Every weight decays, as in torch's AdamW."""
        return [name for name, _ in model.named_parameters()]


def load_model(args: Any, settings: Any, extras: Extras, is_packed: bool) -> Any:
    options = {key: getattr(settings, key) for key in ("dtype", "attn_implementation")}
    changes, args.model_init_kwargs = args.model_init_kwargs or {}, None
    model: Any = AutoModelForCausalLM.from_pretrained(
        settings.model_name_or_path, revision=settings.model_revision, **options, **changes
    )
    if is_packed and settings.attn_implementation in ("sdpa", "eager"):
        check_packs(model)
    if settings.use_peft:
        model = get_peft_model(model, get_peft_config(settings), autocast_adapter_dtype=False).to(args.device)
        torch.manual_seed(args.seed)  # The adapters start from the values that were measured.
        for layer in (each for each in model.modules() if isinstance(each, LoraLayer)):
            layer.reset_lora_parameters("default", True)
    for block in model.modules() if extras.compile_blocks else ():
        if isinstance(block, GradientCheckpointingLayer):
            block.compile(dynamic=True)
    return model


@torch.no_grad()
def check_packs(model: Any) -> None:
    """A sample's logits must not change with the sample before it."""
    inputs = {"position_ids": torch.tensor([[0, 1, 0, 1]]), "use_cache": False}
    first, second = (model(torch.tensor([[n, n, 5, 6]]), **inputs).logits[0, 2:].float() for n in (3, 4))
    if (first - second).norm() > 0.02 * (first - first.mean()).norm():
        sys.exit("With this attention, packed samples see each other. Try --attn_implementation flash_attention_2.")


@torch.no_grad()
def mean_loss(model: Any, samples: Any, device: torch.device) -> float:
    """The mean over all targets. The Trainer's own eval_loss is a mean over batches."""
    total, targets = 0.0, 0
    for sample in samples:
        tokens, labels = (torch.tensor(sample[name], device=device) for name in ("input_ids", "labels"))
        logits = model(input_ids=tokens[None], use_cache=False).logits[0, :-1].float()
        total += torch.nn.functional.cross_entropy(logits, labels[1:], reduction="sum").item()
        targets += int((labels[1:] != -100).sum())
    return total / targets


def main(options: list[str]) -> None:
    options = options if "--config" in options else ["--config", str(HERE / "config.yaml"), *options]
    args, settings, extras = TrlParser((SFTConfig, ModelConfig, Extras)).parse_args_and_config(options)
    args.output_dir = str(output := HERE / args.output_dir)
    if args.world_size != extras.processes:
        sys.exit(f"The batch size is for {extras.processes} process(es). Start that many, or set --processes.")
    if any(output.glob("*")) and not args.resume_from_checkpoint:
        sys.exit(f"{output} is not empty. Choose another --output_dir, or set --resume_from_checkpoint.")

    data = {file.stem: Dataset.from_file(str(file)) for file in HERE.glob("data/*.arrow")}
    optimizer = None
    if settings.dtype == "bfloat16":
        from rounding import rounded_adamw

        optimizer = rounded_adamw(args, compiled=args.torch_compile or extras.compile_blocks)
    trainer = Trainer(
        model=load_model(args, settings, extras, "seq_lengths" in data["train"].column_names),
        args=args,
        train_dataset=data["train"].select(np.load(HERE / "data/order.npy"), keep_in_memory=True),
        eval_dataset=data.get("held_out"),
        processing_class=AutoTokenizer.from_pretrained(HERE / "tokenizer"),
        optimizer_cls_and_kwargs=optimizer,
    )
    metrics = trainer.train(resume_from_checkpoint=args.resume_from_checkpoint).metrics
    trainer.save_model()
    if "held_out" in data:
        with torch.compiler.set_stance("force_eager"):
            metrics["held_out_loss"] = mean_loss(trainer.model.eval(), data["held_out"], args.device)
    trainer.log_metrics("train", metrics)
    trainer.save_metrics("train", metrics)
    trainer.accelerator.print(f"The trained model is in {output}")
    trainer.accelerator.end_training()


if __name__ == "__main__":
    main(sys.argv[1:])
