"""What a checkpoint holds, and a folder for it that is gone afterwards."""

import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from torch import Tensor

from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.kinds.train.learner import Learner

FOLDER_PREFIX = "benchloom-checkpoint-"


def checkpoint_of(learner: Learner, config: Train) -> dict[str, Tensor]:
    """The weights and their optimizer's state. With LoRA, the weights are only the adapters. Tied ones count once."""
    names = {tensor: name for name, tensor in learner.network.state_dict(keep_vars=True).items()}
    state = {f"model.{name}": each.detach() for each, name in names.items() if each.requires_grad or not config.lora}
    for optimizer in learner.optimizers:
        for weight, values in optimizer.state.items():
            state |= {f"optimizer.{names[weight]}.{name}": value for name, value in values.items()}
    return state


@contextmanager
def temporary_folder(parent: Path) -> Iterator[Path]:
    """A new folder in `parent`. It is removed after the block, and also if the trial is stopped within it."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=FOLDER_PREFIX, dir=parent))

        def remove_and_end(*_: object) -> None:
            shutil.rmtree(folder, ignore_errors=True)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, remove_and_end))
        yield Path(folder)
