"""Writes the folder that trains a case with TRL, and says how to run it."""

import io
import shlex
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

from ruamel.yaml import YAML

from benchloom._analysis.stored import reading
from benchloom._core.errors import InputError
from benchloom._core.masking import has_mark
from benchloom._formats.trl.cases import Measured, choose, read_cases
from benchloom._formats.trl.data import Length, write_data
from benchloom._formats.trl.keys import refusals
from benchloom._formats.trl.settings import Settings, sections, variables
from benchloom._formats.trl.sources import Tokenizing, restored
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.models.blueprint import Blueprint


def write_trl(run: Path, folder: Path, step: str | None = None, name: str | None = None) -> list[str]:
    """Export the case that `step` and `name` choose, or else the winner. Return the lines to show."""
    with reading(run) as connection:
        cases = read_cases(connection)
        case, doubts = choose(connection, cases, step, name)
    _refuse(case, list(refusals(case)))
    config, tokenizing = restored(run, case, cases)
    blueprint = Blueprint(config)
    if not blueprint.objective.is_causal:
        _refuse(case, [f"model: it is for {blueprint.objective.name}, and TRL trains causal language models."])
    length = write_data(folder, case, config, blueprint, tokenizing)
    head = f"# Case {case.case_id} of Benchloom's run {run.name}, for train.py\n"
    (folder / "config.yaml").write_text(head + _yaml(sections(case, config, blueprint, length)), encoding="utf-8")
    for file in ("train.py", *["rounding.py"] * (config.weight_precision == "bfloat16")):
        (folder / file).write_bytes((resources.files("benchloom._formats.trl.script") / file).read_bytes())
    return [
        f"{case.label} of run {run.name} is in {folder}",
        *doubts,
        *_caveats(case, config, tokenizing, length),
        *_instructions(case, config, length, folder),
    ]


def _refuse(case: Measured, reasons: list[str]) -> None:
    if reasons:
        raise InputError("\n  ".join([f"TRL cannot train {case.label} as it was measured:", *reasons]))


def _yaml(parts: dict[str, Settings]) -> str:
    """TRL reads YAML 1.1, in which `no` is false and `2e-05` is text."""
    text = ""
    for comment, settings in parts.items():
        yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
        yaml.version, yaml.default_flow_style, yaml.width = (1, 1), False, 2**16
        yaml.representer.sort_base_mapping_type_on_output = False
        yaml.dump(settings, stream)
        text += f"\n# {comment}\n" + stream.getvalue().partition("---\n")[2]
    return text


def _caveats(case: Measured, config: Train, tokenizing: Tokenizing, length: Length) -> Iterator[str]:
    if config.limit:
        yield f"The data has only the first {config.limit:,} rows, as the step has a limit."
    if length.left_out_share:
        yield f"As in the run, packing left out {length.left_out_share:.1%} of the data's tokens."
    if not tokenizing.is_known:
        yield "A packed folder does not name its tokenizer or chat template, so the export has the model's own."
    if case.details.get("attention") == "varlen" and not case.on_cpu:
        yield (
            "TRL lacks the attention that was measured, and SDPA needs more time and memory for long packs. With "
            "FlashAttention installed, add --attn_implementation flash_attention_2 --padding_free."
        )
    if secrets := [name for name, value in variables(case).items() if has_mark(value)]:
        yield f"No secret is exported, so set these variables yourself: {', '.join(secrets)}."


def _instructions(case: Measured, config: Train, length: Length, folder: Path) -> Iterator[str]:
    nodes = case.config.get("nodes", 1)
    meeting = f" --nnodes {nodes} --rdzv-backend c10d --rdzv-endpoint HOST:PORT" * (nodes > 1)
    is_plain = case.processes == 1 and config.strategy != "fsdp"
    launcher = "python" if is_plain else f"torchrun{meeting} --nproc-per-node {case.processes // nodes}"
    where = ", on each node" * (nodes > 1)
    yield f"This needs trl. It trains for {length.steps:,} steps, and saves the model in {folder / 'model'}{where}:"
    yield f"  {launcher} {shlex.quote(str(folder / 'train.py'))}"
    loss = "" if case.held_out_loss is None else f", after which the held-out loss was {case.held_out_loss:.4g}"
    yield f"The run measured the first {case.steps:,} steps{loss}. To stop there, add --max_steps {case.steps}."
