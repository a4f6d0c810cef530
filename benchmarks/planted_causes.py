"""Two small libraries, and slowdowns to plant in them by replacing some text. For explain.py."""

from typing import NamedTuple

PYTHON = """
import copy
import json
import re
import time

TEXT = " ".join(f"word{n * n % 701}." for n in range(6000))


class Reader:
    def read(self):
        return TEXT.encode().decode()


def tokenize(text):
    return [word.strip(".") for word in text.split()]


def count(words):
    counts = {}
    for word in words:
        counts[word] = counts.get(word, 0) + 1
    return counts


def checksum(words):
    total = 0
    for word in words:
        total = (total * 31 + len(word)) % 65521
    return total


def distinct(words):
    return list(dict.fromkeys(words))


def rank(counts):
    return sorted(counts.items(), key=lambda item: item[1])


def serialize(ranked):
    return json.dumps(ranked)


def work():
    words = tokenize(Reader().read())
    checksum(words)
    distinct(words)
    ranked = rank(count(words))
    return serialize(ranked)
"""
TORCH = """
import time

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


class Rows(torch.utils.data.Dataset):
    rows = torch.randn(2, 192, 128)

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        return self.rows[index % 2]


def attend(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def activate(x):
    return functional.gelu(x)


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv = torch.nn.LayerNorm(128), torch.nn.Linear(128, 384)
        self.up, self.down = torch.nn.Linear(128, 512), torch.nn.Linear(512, 128)
        self.table = torch.zeros(2**20)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).view(2, 192, 3, 4, 32).permute(2, 0, 3, 1, 4)
        x = x + attend(q, k, v).transpose(1, 2).reshape(x.shape)
        return x + self.down(activate(self.up(x)))


block, batches = Block(), iter(torch.utils.data.DataLoader(Rows(), batch_size=2))


@torch.no_grad()
def work():
    return block(next(batches))
"""


class Plant(NamedTuple):
    library: str
    cause: str  # The name that must come first.
    old: str
    new: str
    added: str = ""  # At the top of the file, so that every line moves.

    @property
    def planted(self):
        assert self.library.count(self.old) == 1
        return f"# Changed.\n{self.added}\n{self.library.replace(self.old, self.new)}"


_ATTENTION = "return functional.scaled_dot_product_attention(q, k, v, is_causal=True)"
_ROW, _MLP = "return self.rows[index % 2]", "return x + self.down("
PLANTS = {
    "slower_loop": Plant(PYTHON, "checksum", "len(word))", "ord(word[-1]) + ord(word[0]) + len(word) ** 2)"),
    "quadratic": Plant(PYTHON, "distinct", "list(dict.fromkeys(words))", "sorted(set(words), key=words.index)"),
    "more_calls": Plant(PYTHON, "checksum", "    checksum(words)", "    checksum(words), checksum(words)"),
    "recount": Plant(PYTHON, "count", "rank(count(words))", "rank(count(words) and count(words))"),
    "deep_copy": Plant(PYTHON, "rank", "sorted(counts.items()", "sorted(copy.deepcopy(counts).items()"),
    "sleep": Plant(PYTHON, "serialize", "return json", "time.sleep(0.0005)\n    return json"),
    "in_callees": Plant(
        PYTHON,
        "validate",
        "    distinct(words)",
        "    distinct(words), validate(words)",
        "def validate(words):\n    return checksum(words) and count(words)",
    ),
    "matching": Plant(PYTHON, "tokenize", 'word.strip(".")', 're.match("[^.]*", word)[0]'),
    "in_library": Plant(PYTHON, "serialize", "json.dumps(ranked)", "json.dumps(ranked, indent=1)"),
    "slow_reader": Plant(PYTHON, "Reader.read", "TEXT.encode().decode()", '"".join(list(TEXT))'),
    "math_attention": Plant(
        TORCH,
        "aten::_scaled_dot_product_attention_math",
        _ATTENTION,
        f"with sdpa_kernel(SDPBackend.MATH):\n        {_ATTENTION}",
    ),
    "own_attention": Plant(
        TORCH,
        "attend",
        _ATTENTION,
        "return (q @ k.mT / 32**0.5).masked_fill(torch.ones(192, 192).tril() == 0, -1e9).softmax(-1) @ v",
    ),
    "new_copy": Plant(TORCH, "aten::copy_", _MLP, f"self.table.clone(), self.table.clone()\n        {_MLP}"),
    "more_layers": Plant(TORCH, "aten::addmm", _MLP, f"self.up(x), self.up(x)\n        {_MLP}"),
    "more_norms": Plant(TORCH, "aten::native_layer_norm", _MLP, f"[self.norm(x) for _ in range(12)]\n        {_MLP}"),
    "own_activation": Plant(
        TORCH, "activate", "functional.gelu(x)", "0.5 * x * (1 + torch.tanh(0.798 * (x + 0.0447 * x**3)))"
    ),
    "new_operator": Plant(TORCH, "aten::sort", _MLP, f"x[0].sort()\n        {_MLP}"),
    "sleep_in_module": Plant(TORCH, "Block.forward", _MLP, f"time.sleep(0.001)\n        {_MLP}"),
    "waiting_loader": Plant(TORCH, "Rows.__getitem__", _ROW, f"time.sleep(0.0005)\n        {_ROW}"),
    "busy_loader": Plant(TORCH, "Rows.__getitem__", _ROW, f"sum(n * n for n in range(10_000))\n        {_ROW}"),
}
