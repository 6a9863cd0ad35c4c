"""The first transitions of a run as the env gave them, from which a memory is chosen."""

from collections.abc import Iterator

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.defaults import memory as tuned
from slstd_agents.experience.batch import Batch
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot


class RawStore:
    """Rows in their order of arrival, until it is full."""

    def __init__(self, example: Batch, mask_size: int) -> None:
        row_bytes = sum(field.nbytes for field in example) + 8 * mask_size
        self._capacity = min(tuned.STORE_ROWS, tuned.STORE_BYTES // row_bytes)
        self._rows = Batch._make(
            np.zeros((self._capacity * len(field), *field.shape[1:]), field.dtype)
            for field in example
        )
        self._masks = np.zeros((self._capacity, mask_size))  # all 0 where there was none
        self._count = 0

    def add(self, row: Batch, next_mask: Floats | None) -> None:
        for field, value in zip(self._rows, row, strict=True):
            if len(value):
                field[self._count] = value[0]
        if next_mask is not None:
            self._masks[self._count] = next_mask
        self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[tuple[Batch, Floats | None]]:
        """Each row with its next mask."""
        for index, mask in enumerate(self._masks[: self._count]):
            yield self._rows.rows(slice(index, index + 1)), mask if mask.any() else None

    @property
    def rows(self) -> Batch:
        return self._rows.rows(slice(self._count))

    @property
    def is_full(self) -> bool:
        return self._count == self._capacity

    @property
    def is_due(self) -> bool:
        """Whether it has just doubled, or filled."""
        rounds, more = divmod(self._count, tuned.FIRST_CHOICE)
        return self.is_full or (not more and rounds.bit_count() == 1)

    def snapshot(self) -> Snapshot:
        masks = self._masks[: self._count]
        return self.rows.snapshot() | {"count": self._count, "masks": masks}

    def restore(self, saved: SavedArrays) -> None:
        self._count = saved.count("count", self._capacity - 1)
        saved.fill(self.rows.snapshot() | {"masks": self._masks[: self._count]})
