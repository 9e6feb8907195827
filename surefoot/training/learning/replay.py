"""A replay buffer."""

import torch
from torch import Tensor


class Replay:
    """The latest rows of some tensors that share their first dimension."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.written = capacity, 0
        self.columns: list[Tensor] = []

    def add(self, *columns: Tensor) -> None:
        if not self.columns:
            self.columns = [
                column.new_empty(self.capacity, *column.shape[1:], dtype=torch.float32) for column in columns
            ]
        rows = (self.written + torch.arange(len(columns[0]), device=columns[0].device)) % self.capacity
        for stored, column in zip(self.columns, columns, strict=True):
            stored[rows] = column
        self.written += len(rows)

    def draw(self, count: int) -> list[Tensor]:
        rows = torch.randint(min(self.written, self.capacity), (count,), device=self.columns[0].device)
        return [stored.index_select(0, rows) for stored in self.columns]
