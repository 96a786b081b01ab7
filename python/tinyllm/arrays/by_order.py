"""One array for each order, laid end to end, so that one numpy call can read from all of them."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from tinyllm.common.array_types import Array, Ints, Mask


class ByOrder:
    """An array for each order: `self[k]` is a view of `flat`, from the row `starts[k]` on."""

    def __init__(self, flat: Array, sizes: Iterable[int] = ()) -> None:
        """Cut `flat` into orders of these sizes. The rest must be zeros, as room for `append`."""
        self.flat, self.starts = flat, [0, *accumulate(sizes)]

    @classmethod
    def of(cls, arrays: Sequence[Array]) -> ByOrder:
        return cls(np.concatenate(arrays), map(len, arrays))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, k: int) -> Array:
        return self.flat[self.starts[k] : self.starts[k + 1]]

    @property
    def sizes(self) -> list[int]:
        return [stop - start for start, stop in zip(self.starts, self.starts[1:])]

    @property
    def used(self) -> Array:
        """All the orders as one array, without the spare room."""
        return self.flat[: self.starts[-1]]

    def append(self, size: int) -> Array:
        """Add an order of zeros, and return it. If `flat` must grow, earlier views go stale."""
        if self.starts[-1] + size > len(self.flat):
            self.flat = np.concatenate([self.used, np.zeros(size, self.flat.dtype)])
        self.starts.append(self.starts[-1] + size)
        return self[len(self) - 1]

    def pop(self) -> Array:
        last = self[len(self) - 1].copy()
        self[len(self) - 1][:] = 0
        self.starts.pop()
        return last

    def first(self, count: int) -> ByOrder:
        """The first `count` orders, sharing this memory."""
        return ByOrder(self.flat[: self.starts[count]], self.sizes[:count])

    def only(self, kept: Sequence[Mask]) -> ByOrder:
        """A copy with only the nodes that `kept[k]` marks in each order k."""
        sizes = [int(np.count_nonzero(keep)) for keep in kept]
        return ByOrder(self.used[np.concatenate(kept)], sizes)

    def take(self, rows: Ints) -> Array:
        return self.flat.take(rows, None, None, "clip")  # so that damaged rows cannot crash a query

    def at(self, rows: slice | Ints) -> Array:
        return self.flat[rows]

    def scalars(self) -> Any:
        """A view that gives one row as a Python number, three times as fast as numpy does."""
        return self.flat.data
