"""Finds the model that gets a collator's batches, of which a Trainer tells the collator nothing."""

from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakSet

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils.hooks import RemovableHandle


class NextModel:
    """Calls `check` once for each model, at the end of its first pass over inputs that `is_wanted` accepts.

    torch's hook for all modules reveals the next one that is called. It is removed at once, so the model's layers, and
    whatever compiles them, never meet it.
    """

    def __init__(
        self, is_wanted: Callable[[Mapping[str, Any]], bool], check: Callable[[nn.Module, Mapping[str, Any]], None]
    ) -> None:
        self._is_wanted, self._check = is_wanted, check
        self._passed: WeakSet[nn.Module] = WeakSet()
        self._hook: RemovableHandle | None = None

    def expect(self) -> None:
        self._hook = self._hook or register_module_forward_pre_hook(torch.compiler.disable(self._called))

    def stop(self) -> None:
        if self._hook:
            self._hook.remove()
        self._hook = None

    def _called(self, model: nn.Module, _: object) -> None:
        """Only a hook of the module's own is told its keywords."""
        self.stop()
        if model in self._passed:
            return

        def returned(_: nn.Module, __: object, inputs: Mapping[str, Any], output: object) -> None:
            hook.remove()
            if output is not None and self._is_wanted(inputs):
                self._judge(model, inputs)
            else:
                self.expect()

        hook = model.register_forward_hook(torch.compiler.disable(returned), with_kwargs=True, always_call=True)

    def _judge(self, model: nn.Module, inputs: Mapping[str, Any]) -> None:
        try:
            self._check(model, inputs)
        except BaseException:
            self.expect()  # A second try must be refused too.
            raise
        self._passed.add(model)
