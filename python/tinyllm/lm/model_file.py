"""`model.safetensors`: the grams of every order with their raw counts, and three settings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from numbers import Real
from typing import Any, BinaryIO, Literal, NamedTuple

import numpy as np

from tinyllm.count.grams import Grams, no_grams
from tinyllm.io.files import StrPath, blame
from tinyllm.io.safetensors import Entry, map_tensor, read_entries, save_rows
from tinyllm.symbols import MAX_ORDER, MAX_VOCAB_SIZE, Ints, bounded_int

Discount = float | Literal["modified"]

MAX_COUNT = 2**31 - 1


class Settings(NamedTuple):
    n: int
    discount: Discount
    vocab_size: int  # 0 while it is unknown


def checked_settings(n: Any, discount: Any, vocab_size: Any) -> Settings:
    n = bounded_int("the order n", n, 1, MAX_ORDER)
    if isinstance(discount, Real) and not isinstance(discount, bool) and 0 < float(discount) <= 1:
        discount = float(discount)
    elif not isinstance(discount, str) or discount != "modified":
        raise ValueError(f'the discount must be "modified" or in (0, 1], but it is {discount!r}')
    if vocab_size is None:
        return Settings(n, discount, 0)
    return Settings(n, discount, bounded_int("vocab_size", vocab_size, 1, MAX_VOCAB_SIZE))


def write_model(path: StrPath, settings: Settings, blocks: Iterable[Grams]) -> None:
    """Stream blocks of grams into the file. Orders may be mixed, but each order must ascend."""

    def tensors() -> Iterator[tuple[str, Ints]]:
        for grams in chain(map(no_grams, range(1, settings.n + 1)), blocks):
            if (largest := grams.counts.max(initial=0)) > MAX_COUNT:
                raise ValueError(
                    f"a gram occurs {largest} times, but a model file holds counts up to "
                    f"{MAX_COUNT}: train on less text"
                )
            yield f"order{grams.order}.grams", np.stack(tuple(grams.columns), 1, dtype=np.int32)
            yield f"order{grams.order}.counts", grams.counts.astype(np.int32)

    meta = {name: str(value) for name, value in settings._asdict().items()}
    save_rows(path, tensors(), {"tl_arch": "ngram", **meta})


class ModelFile:
    """An open model file, whose header is checked. `Counts` checks the grams."""

    def __init__(self, file: BinaryIO) -> None:
        entries, meta = read_entries(file)
        self.settings = _settings(meta)
        self._file = file
        self._entries = [_take_order(entries, k) for k in range(1, self.settings.n + 1)]
        self.sizes = [counts.shape[0] for _, counts in self._entries]
        if entries:
            raise ValueError(f"a model of order {self.settings.n} has no tensor {min(entries)!r}")
        if not self.sizes[0]:
            raise ValueError(f"the model of order {self.settings.n} holds no unigram")

    def grams(self, k: int) -> Grams:
        rows, counts = self._entries[k - 1]
        return Grams(map_tensor(self._file, rows).T, map_tensor(self._file, counts))

    def orders(self) -> Iterator[Grams]:
        return map(self.grams, range(1, self.settings.n + 1))


@contextmanager
def open_model(path: StrPath) -> Iterator[ModelFile]:
    """Any ValueError raised inside the block names the file."""
    with open(path, "rb") as file, blame(path):
        yield ModelFile(file)


def _settings(meta: dict[str, str]) -> Settings:
    if meta.get("tl_arch") != "ngram":
        raise ValueError(f"not an n-gram model: its tl_arch is {meta.get('tl_arch')!r}")
    if meta.keys() != {"tl_arch", *Settings._fields}:
        raise ValueError(f"its metadata has {sorted(meta)}, not tl_arch, n, discount, vocab_size")
    try:
        discount = meta["discount"] if meta["discount"] == "modified" else float(meta["discount"])
        return checked_settings(int(meta["n"]), discount, int(meta["vocab_size"]))
    except ValueError as error:
        raise ValueError(f"its metadata is wrong: {error}") from None


def _take_order(entries: dict[str, Entry], k: int) -> tuple[Entry, Entry]:
    match entries.pop(f"order{k}.grams", None), entries.pop(f"order{k}.counts", None):
        case Entry("I32", (rows, width), _) as grams, Entry("I32", (size,), _) as counts:
            if (rows, width) == (size, k):
                return grams, counts
    raise ValueError(f"it needs I32 tensors order{k}.grams [N, {k}] and order{k}.counts [N]")
