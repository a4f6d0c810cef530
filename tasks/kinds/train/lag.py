"""How long a rank works by itself in a step. Ranks end a step together, so its length hides who was late.

On a GPU, a moment is an event in the stream that computes. Reading the clock would stall the GPU in mid-step.
"""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.fsdp import FSDPModule

# The methods of FSDP's groups of weights in which the computation waits for a collective. None calls another.
_COLLECTIVES = ("unshard", "wait_for_unshard", "post_backward", "finalize_backward")


class OwnWork:
    """Times a step from `start` until its last gradient is computed, less any waits for other ranks on the way."""

    def __init__(self, model: torch.nn.Module, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self._moments: list[Any] = []  # The start and the end of each span of work.
        if isinstance(model, FSDPModule):
            for group in _weight_groups(model):
                for name in _COLLECTIVES:
                    setattr(group, name, self._left_out(getattr(group, name)))
        else:  # DDP waits only after the last gradient.
            first_layer = next(parameter for parameter in model.parameters() if parameter.requires_grad)
            first_layer.register_post_accumulate_grad_hook(self._stop)

    def start(self) -> None:
        self._moments = [self._moment()]

    def seconds(self) -> float | None:
        """The time of the last step's own work. Call it only once the device is synchronised."""
        spans = list(zip(self._moments[::2], self._moments[1::2], strict=False))
        if not spans:
            return None
        return float(sum(start.elapsed_time(end) / 1000 if self._on_gpu else end - start for start, end in spans))

    def _stop(self, _: torch.Tensor) -> None:
        self._moments[1:] = [self._moment()]

    def _left_out(self, collective: Callable[..., None]) -> Callable[..., None]:
        def between_spans(*arguments: Any, **keywords: Any) -> None:
            self._moments.append(self._moment())
            collective(*arguments, **keywords)
            self._moments.append(self._moment())

        return between_spans

    def _moment(self) -> Any:
        if not self._on_gpu:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event


def _weight_groups(model: torch.nn.Module) -> list[Any]:
    """FSDP has no public hook around its waits. If torch moves these, a step has no time of its own work."""
    states = [module._get_fsdp_state() for module in model.modules() if isinstance(module, FSDPModule)]
    groups = [group for state in states if (group := getattr(state, "_fsdp_param_group", None))]
    return groups if all(hasattr(group, name) for group in groups for name in _COLLECTIVES) else []
