"""The dicts behind `prob`, filled from the tables as histories are asked for."""

from __future__ import annotations

from typing import Any

from tinyllm.lm.tables import Tables

MAX_ENTRIES = 1 << 20  # about 100 MB, besides the unigrams

Seen = tuple[dict[int, float], float]


class Successors(dict[tuple[int, ...], list[Seen]]):
    """For a history and its suffixes, longest first: ({token seen next: probability}, gamma)."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._by_node: dict[tuple[int, int], Seen] = {}  # histories share their suffixes' dicts
        self._entries = 0

    def __missing__(self, history: tuple[int, ...]) -> list[Seen]:
        if self._entries > MAX_ENTRIES:
            self.clear()
            # Every history needs the unigrams, and their dict is the slowest to fill.
            self._by_node = {at: seen for at, seen in self._by_node.copy().items() if at[0] == 0}
            self._entries = 0
        self._entries += len(history)
        chain = self[history] = [self._seen(*at) for at in self._tables.histories(history)]
        return chain

    def _seen(self, k: int, node: int) -> Seen:
        seen = self._by_node.get((k, node))
        if seen is None:
            tokens, probs, gamma = self._tables.backoff(k, node)
            seen = self._by_node[k, node] = dict(zip(tokens.tolist(), probs.tolist())), gamma
            self._entries += len(tokens) if k else 0
        return seen

    def __reduce__(self) -> tuple[Any, ...]:
        return Successors, (self._tables,)
