"""The dicts behind `Tables.prob`, filled from the arrays as histories are asked for."""

from __future__ import annotations

from tinyllm.arrays.trie import ROOT, Trie
from tinyllm.lm.kneser_ney import Floats

MAX_ENTRIES = 1 << 20  # about 100 MB, besides the unigrams

Seen = tuple[dict[int, float], float]


class SuccessorDicts(dict[tuple[int, ...], list[Seen]]):
    """For a history and its endings, longest first: ({token seen next: probability}, gamma)."""

    def __init__(self, trie: Trie, probs: list[Floats], gammas: list[Floats]) -> None:
        self._trie, self._probs, self._gammas = trie, probs, gammas
        self.uniform = float(probs[0][ROOT])
        self._by_node: dict[tuple[int, int], Seen] = {}  # histories share their endings' dicts
        self._entries = 0

    def __missing__(self, history: tuple[int, ...]) -> list[Seen]:
        if self._entries > MAX_ENTRIES:
            self.clear()
            # Every history needs the unigrams, and their dict is the slowest to fill.
            self._by_node = {at: seen for at, seen in self._by_node.copy().items() if at[0] == 0}
            self._entries = 0
        self._entries += len(history)
        chain = self[history] = [self._seen(*at) for at in self._trie.endings(history)]
        return chain

    def _seen(self, k: int, node: int) -> Seen:
        seen = self._by_node.get((k, node))
        if seen is None:
            grams, tokens = self._trie.successors(k + 1, node)
            p_of = dict(zip(tokens.tolist(), self._probs[k + 1][grams].tolist()))
            seen = self._by_node[k, node] = p_of, float(self._gammas[k].take(node, mode="clip"))
            self._entries += len(tokens) if k else 0
        return seen
