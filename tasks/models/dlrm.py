"""DLRM, the recommender of Naumov et al. (2019), as a transformers model. Its inputs are shaped like Criteo's."""

from itertools import pairwise

import torch
from torch import nn
from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import SequenceClassifierOutput


class DlrmConfig(PreTrainedConfig):
    model_type = "benchloom-dlrm"

    dense_features: int = 13
    tables: int = 26
    table_rows: int = 20_000
    embedding_size: int = 64
    bottom_layers: list[int] | tuple[int, ...] = (512, 256)
    top_layers: list[int] | tuple[int, ...] = (512, 512, 256)


class Dlrm(PreTrainedModel):
    config_class = DlrmConfig
    main_input_name = "dense"

    def __init__(self, config: DlrmConfig) -> None:
        super().__init__(config)
        pairs = config.tables * (config.tables + 1) // 2
        self.tables = nn.ModuleList(
            nn.Embedding(config.table_rows, config.embedding_size) for _ in range(config.tables)
        )
        self.bottom = _perceptron(config.dense_features, *config.bottom_layers, config.embedding_size)
        self.top = _perceptron(config.embedding_size + pairs, *config.top_layers, 1)[:-1]
        self.post_init()  # type: ignore[no-untyped-call]

    @classmethod
    def from_config(cls, config: DlrmConfig, **options: object) -> "Dlrm":
        return cls._from_config(config, **options)  # type: ignore[no-any-return, no-untyped-call]

    def forward(
        self, dense: torch.Tensor, sparse: torch.Tensor, labels: torch.Tensor | None = None
    ) -> SequenceClassifierOutput:
        """Each feature becomes a vector, and the products of all pairs of vectors predict a click."""
        continuous = self.bottom(dense)
        categorical = [table(ids) for table, ids in zip(self.tables, sparse.unbind(1), strict=True)]
        vectors = torch.stack([continuous.to(categorical[0].dtype), *categorical], dim=1)
        rows, columns = torch.tril_indices(vectors.shape[1], vectors.shape[1], -1, device=dense.device)
        products = (vectors @ vectors.mT)[:, rows, columns]
        logits = self.top(torch.cat([continuous, products], dim=1))
        loss = None if labels is None else nn.functional.binary_cross_entropy_with_logits(logits[:, 0], labels.float())
        return SequenceClassifierOutput(loss=loss, logits=logits)


def _perceptron(*widths: int) -> nn.Sequential:
    return nn.Sequential(*(layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())))


AutoConfig.register(DlrmConfig.model_type, DlrmConfig)
