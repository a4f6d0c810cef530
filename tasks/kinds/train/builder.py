"""Builds the model, and applies each technique of a step to it in a fixed order."""

from typing import Any

import torch
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.distributed.fsdp import FSDPModule
from torch.fx.experimental import _config as shape_settings
from torch.nn.parallel import DistributedDataParallel
from transformers.modeling_layers import GradientCheckpointingLayer

from benchloom._core.errors import InputError, UnsupportedError
from benchloom._core.trial import Trial
from benchloom.tasks.hardware.cudnn import use_cudnn_attention
from benchloom.tasks.kinds.train.adapters import apply_lora
from benchloom.tasks.kinds.train.attention import attention_choices
from benchloom.tasks.kinds.train.config import RANDOM, Train
from benchloom.tasks.kinds.train.isolation import isolate_samples
from benchloom.tasks.kinds.train.learner import Learner
from benchloom.tasks.kinds.train.losses import apply_loss
from benchloom.tasks.kinds.train.packs import PackedSamples
from benchloom.tasks.kinds.train.precision import compute_type, weight_type
from benchloom.tasks.kinds.train.sharding import apply_fsdp
from benchloom.tasks.models.batch import Dataset
from benchloom.tasks.models.blueprint import Blueprint

_DRAWN_WHOLE = 10**8  # Under FSDP, a random model with fewer parameters than this gets the weights that DDP gives it.


def build_learner(trial: Trial, config: Train, blueprint: Blueprint, data: Dataset, rehearsal: Any = None) -> Learner:
    """Build the model and its optimizer, and tell packed `data` which attention to make batches for.

    `rehearsal` replaces the ranks' process group.
    """
    _check(config, blueprint, trial.device)
    use_cudnn_attention(shapes_vary=config.data != RANDOM)
    model = _build(config, blueprint, trial.device)
    apply_lora(model, config, trial.device)
    if config.gradient_checkpointing:
        apply_checkpointing(model, config)
    if config.compile == "blocks":
        apply_compile(model, config)
    if config.strategy == "fsdp":
        apply_fsdp(model, blueprint, trial.device, compute_type(config), rehearsal)
    with torch.compiler.set_stance("force_eager"):  # These two try the model out, on shapes that no step has.
        apply_attention(model.eval(), config, data)
        loss = apply_loss(model.eval(), config)
    model.train()
    if isinstance(model, FSDPModule):
        model.reshard()  # A forward pass leaves the outermost weights gathered.
    elif trial.world_size > 1:
        model = apply_ddp(model, rehearsal)
    if config.compile is True:
        model.compile()
    return Learner(model, loss, trial, config, rehearsal)


def apply_attention(model: Any, config: Train, data: Dataset) -> None:
    choices = attention_choices(model, config, longest=max(data.largest, default=0))
    if isinstance(data, PackedSamples):
        data.attention = isolate_samples(model, config, choices)
    elif choices[0] != model.config._attn_implementation:
        model.set_attn_implementation(choices[0])


def apply_checkpointing(model: Any, config: Train) -> None:
    if not model.supports_gradient_checkpointing:
        raise InputError(f"{config.model} has no gradient checkpointing. Remove gradient_checkpointing.")
    (getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable)()
    # transformers' layers set and reset a context variable, for which a checkpointed block would go uncompiled.
    torch._dynamo.config.skip_fwd_side_effects_in_bwd_under_checkpoint = True


def apply_compile(model: Any, config: Train) -> None:
    """Compile each repeated block.

    Equal blocks share their code. On real data, whose lengths vary, the shapes are dynamic from the start.
    """
    modules, named = list(model.modules()), model._no_split_modules or ()
    blocks = [module for module in modules if isinstance(module, GradientCheckpointingLayer)]
    if not (blocks := blocks or [module for module in modules if type(module).__name__ in named]):
        raise InputError(f"{config.model} has no repeated blocks. Set compile to true or false.")
    shape_settings.use_duck_shape = False  # Or two sizes that happen to be equal in the first batch must stay equal.
    for block in blocks:
        block.compile(dynamic=config.data != RANDOM)


def apply_ddp(model: Any, rehearsal: Any) -> DistributedDataParallel:
    idle_parts = bool(model.config.sub_configs)  # Text leaves a model's other towers idle. Looking for that takes time.
    spread = DistributedDataParallel(
        model, process_group=rehearsal, gradient_as_bucket_view=True, find_unused_parameters=idle_parts
    )
    if rehearsal:  # Its all-reduce gives no result back.
        spread.register_comm_hook(None, noop_hook)
    return spread


def _check(config: Train, blueprint: Blueprint, device: torch.device) -> None:
    if config.attention == "flex_attention" and device.type == "cpu":
        raise UnsupportedError("flex_attention has no backward pass on a CPU")
    if config.loss == "chunked" and not blueprint.objective.is_causal:
        raise InputError(
            f"{config.model} cannot take loss: chunked, as it is a model for {blueprint.objective.name}. Remove loss."
        )


def _build(config: Train, blueprint: Blueprint, device: torch.device) -> Any:
    """Build the model with weights of the step's `weight_precision`, whatever type the checkpoint has."""
    if config.strategy == "fsdp" and (config.pretrained or blueprint.skeleton.num_parameters() >= _DRAWN_WHOLE):
        device = torch.device("meta")
    attention = None if config.attention in ("auto", "varlen") else config.attention
    return blueprint.build(device, weight_type(config), attention)
