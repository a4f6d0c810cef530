"""The figures of a training job while it runs: work adds up over ranks, and the slowest rank gives the time."""

from collections.abc import Mapping, Sequence

from transformers.trainer_pt_utils import metrics_format

from benchloom._core.rows import Iteration, Metric
from benchloom._core.totals import WORK, Totals

_DECIMALS = {"samples": 3, "tokens": 1}


class Meter:
    def __init__(self) -> None:
        self.epoch = 0.0
        self._all, self._steady = Totals(), Totals()
        self._counted = {name: Totals() for name in WORK}  # For each kind of work, the steady steps that know it.
        self._latest: Sequence[Iteration] = ()
        self._losses: list[float] = []
        self._loss: float | None = None

    @property
    def steps(self) -> int:
        return self._all.steps

    def add(self, ranks: Sequence[Iteration]) -> None:
        """Count one step, given every rank's row for it."""
        self._latest = ranks
        for totals in (self._all,) if ranks[0].warmup else (self._all, self._steady):
            totals.add(ranks)
        for name, totals in self._counted.items():
            if not ranks[0].warmup and any(getattr(row, name) is not None for row in ranks):
                totals.add(ranks)
        loss, terms = 0.0, 0
        for row in ranks:
            if row.loss is not None:
                weight = row.target_tokens or row.samples or 1
                loss, terms = loss + row.loss * weight, terms + weight
        self.epoch, self._loss = ranks[0].epoch or 0.0, loss / terms if terms else None
        if self._loss is not None:
            self._losses.append(self._loss)

    def line(self, number: int) -> str:
        """Return the live line, which has the figures of the latest step alone."""
        step = Totals().add(self._latest)
        line = f"{'step' if self._steady.steps else 'warm-up step'} {number}: train_step_runtime={step.seconds:.6f}"
        for name, rate in step.rates().items():
            line += f" train_step_{name}_per_second={rate:.{_DECIMALS[name]}f}" if name in _DECIMALS else ""
        if self._loss is not None:
            line += f" train_step_loss={self._loss:.4f}"
        return f"{line} epoch={self.epoch:.4f}"

    def overall(self, runtime: float) -> dict[str, float]:
        """Return the Trainer's own figures, which include the warm-up and the time between steps."""
        figures = {"epoch": self.epoch, "train_runtime": runtime, "train_samples_seen": self._all.samples}
        if self._losses:
            figures["train_loss"] = sum(self._losses) / len(self._losses)
        if runtime:
            figures["train_samples_per_second"] = self._all.samples / runtime
            figures["train_steps_per_second"] = self._all.steps / runtime
        return figures

    def steady(self, peak_flops: float | None = None) -> dict[str, float]:
        """Return total work over total time for the steps after the warm-up. An unknown figure is left out."""
        steady = self._steady
        if not steady.seconds:
            return {}
        rates = {name: totals.rates().get(name, 0) for name, totals in self._counted.items()}
        rates |= {"steps": steady.steps / steady.seconds, "tflops": (flops := rates.pop("flops", 0)) / 1e12}
        figures = {f"{name}_per_second": rate for name, rate in rates.items() if rate}
        if peak_flops and flops:
            figures["mfu"] = flops / peak_flops
        figures |= {"steps": steady.steps, "runtime": steady.seconds}
        return {f"train_steady_{name}": value for name, value in figures.items()}


def as_metrics(figures: Mapping[str, float]) -> list[Metric]:
    """These metrics have no direction, since cases are compared by the figures that `summary` derives from steps."""
    units = {"delta": "B", "runtime": "s"}
    return [Metric(name, value, unit=units.get(name.rpartition("_")[2])) for name, value in figures.items()]


def metrics_block(figures: Mapping[str, float]) -> str:
    """Lay the figures out as `Trainer.log_metrics` does."""
    texts = {name: str(value) for name, value in sorted(metrics_format(dict(figures)).items())}
    left, right = max(map(len, texts)), max(map(len, texts.values()))
    return "\n".join(["***** train metrics *****", *(f"  {name:<{left}} = {texts[name]:>{right}}" for name in texts)])
