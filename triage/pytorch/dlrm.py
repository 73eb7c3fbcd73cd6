"""The catalogue's dlrm, which has no public checkpoint: a small model of that design, with random weights."""

from typing import Any

import torch

_ROWS = (1000, 500, 100)
_WIDTH = 16


def _mlp(*widths: int) -> Any:
    pairs = zip(widths, widths[1:], strict=False)  # noqa: RUF007
    return torch.nn.Sequential(*(layer for a, b in pairs for layer in (torch.nn.Linear(a, b), torch.nn.ReLU())))


class Recommender(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.tables = torch.nn.ModuleList(torch.nn.EmbeddingBag(rows, _WIDTH, mode="sum") for rows in _ROWS)
        self.bottom = _mlp(13, 64, _WIDTH)
        features = len(_ROWS) + 1
        self.register_buffer("pairs", torch.tril_indices(features, features, -1))
        self.top = torch.nn.Sequential(_mlp(_WIDTH + self.pairs.shape[1], 32), torch.nn.Linear(32, 1))

    def forward(self, dense: Any, sparse: Any) -> Any:
        dense = self.bottom(dense)
        features = torch.stack([dense, *(table(sparse[i]) for i, table in enumerate(self.tables))], dim=1)
        products = torch.bmm(features, features.transpose(1, 2))
        return torch.sigmoid(self.top(torch.cat([dense, products[:, self.pairs[0], self.pairs[1]]], dim=1)))


model = Recommender()
inputs = (torch.randn(2, 13), torch.randint(0, min(_ROWS), (len(_ROWS), 2, 4)))
