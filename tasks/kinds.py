"""The registry of kinds. Checking a campaign imports it, so nothing that it imports may load torch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pkgutil import resolve_name

from benchloom.tasks.infer.config import Infer
from benchloom.tasks.micro.attention import Attention
from benchloom.tasks.micro.burn import Burn
from benchloom.tasks.micro.collective import Collective
from benchloom.tasks.micro.gemm import Gemm
from benchloom.tasks.micro.kernel_launch import KernelLaunch
from benchloom.tasks.micro.memory_bandwidth import MemoryBandwidth
from benchloom.tasks.micro.overlap import Overlap
from benchloom.tasks.micro.sharding_matmul import ShardingMatmul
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
    packages: tuple[str, ...] = ()  # What a node needs for it, beside torch and NumPy.

    def load(self) -> Callable[[Trial, Step], Iterable[Row]]:
        return resolve_name(f"benchloom.tasks.{self.function}")  # type: ignore[no-any-return]


_MODELS = ("transformers", "tokenizers")

KINDS = {
    "attention": Kind(Attention, "micro.attention:attention"),
    "burn": Kind(Burn, "micro.burn:burn"),
    "collective": Kind(Collective, "micro.collective:collective"),
    "gemm": Kind(Gemm, "micro.gemm:gemm"),
    "infer": Kind(Infer, "infer.run:infer", _MODELS),
    "kernel-launch": Kind(KernelLaunch, "micro.kernel_launch:kernel_launch"),
    "memory-bandwidth": Kind(MemoryBandwidth, "micro.memory_bandwidth:memory_bandwidth"),
    "overlap": Kind(Overlap, "micro.overlap:overlap"),
    "pack": Kind(Pack, "pack.run:pack", (*_MODELS, "pyarrow")),
    "python": Kind(Python, "python:python"),
    "seq2seq": Kind(Seq2seq, "seq2seq.run:seq2seq", (*_MODELS, "pyarrow", "sacrebleu", "rouge-score")),
    "sharding-matmul": Kind(ShardingMatmul, "micro.sharding_matmul:sharding_matmul"),
    "train": Kind(Train, "train.run:train", (*_MODELS, "pyarrow")),
}
