"""A model on the hub, and which of a model's files are read."""

from collections.abc import Sequence
from typing import NamedTuple

_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".h5", ".msgpack", ".ot", ".onnx", ".gguf", ".tflite")
_UNREAD = (*_WEIGHTS, ".onnx_data", ".nemo", ".md", ".png", ".jpg", ".pdf", ".gitattributes", "trainer_state.json")


class HubModel(NamedTuple):
    name: str
    weights: bool
    consolidated: bool = False  # Also Mistral's own format of the weights, which vLLM prefers.


def model_files(names: Sequence[str], *, weights: bool, consolidated: bool = False) -> list[str]:
    """The files that `from_pretrained` may read. If the weights come in several formats, only one is chosen."""
    near = [name for name in names if "/" not in name.removeprefix("additional_chat_templates/")]
    safe = [name for name in near if name.endswith(".safetensors") and not name.startswith("consolidated")]
    pickled = [name for name in near if name.endswith(".bin") and "model" in name]
    own = [name for name in near if consolidated and name.endswith(".safetensors") and name not in safe]
    return sorted([name for name in near if not name.endswith(_UNREAD)] + ((safe or pickled) + own if weights else []))
