"""The registry of kinds. Checking a campaign imports it, so nothing that it imports may load torch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pkgutil import resolve_name

from benchloom.tasks.gemm import Gemm
from benchloom.tasks.infer.config import Infer
from benchloom.tasks.pack.config import Pack
from benchloom.tasks.python import Python
from benchloom.tasks.rows import Row
from benchloom.tasks.seq2seq.config import Seq2seq
from benchloom.tasks.step import Step
from benchloom.tasks.train.config import Train
from benchloom.tasks.trial import Trial


@dataclass(frozen=True)
class Kind:
    config: type[Step]
    function: str

    def load(self) -> Callable[[Trial, Step], Iterable[Row]]:
        return resolve_name(f"benchloom.tasks.{self.function}")  # type: ignore[no-any-return]


KINDS = {
    "gemm": Kind(Gemm, "gemm:gemm"),
    "infer": Kind(Infer, "infer.run:infer"),
    "pack": Kind(Pack, "pack.run:pack"),
    "python": Kind(Python, "python:python"),
    "seq2seq": Kind(Seq2seq, "seq2seq.run:seq2seq"),
    "train": Kind(Train, "train.run:train"),
}
