"""The worked table behind one probability, order by order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tinyllm.layout import aligned
from tinyllm.lm.kneser_ney import adjusted_counts
from tinyllm.symbols import START

if TYPE_CHECKING:
    from tinyllm.lm.ngram import NGramLM

FORMULA = "p = (adjusted - discount) / total + gamma * p of the row above"


class Step(NamedTuple):
    order: int
    history: tuple[int, ...]
    raw: int
    adjusted: int
    discount: float
    total: int  # 0 for an unseen history, which leaves p as it is
    gamma: float
    p: float


class Explanation:
    """`steps` run from order 1 up, and the last `p` is exactly the model's `prob`."""

    def __init__(
        self, lm: NGramLM, context: Sequence[int], token: int, names: Sequence[str] | None = None
    ) -> None:
        if names is not None and len(names) < lm.vocab_size:
            raise ValueError(f"there are {lm.vocab_size} ids, but only {len(names)} names")
        self.prob, history = lm.prob(context, token), lm.history(context)
        self.token, self.uniform, self._names = int(token), 1 / lm.vocab_size, names
        suffixes = [history[start:] for start in range(len(history), -1, -1)]
        self.steps = [_step(lm, suffix, self.token) for suffix in suffixes]

    def __repr__(self) -> str:
        return "\n".join([self._title(), aligned(self._rows()), FORMULA])

    def _repr_html_(self) -> str:
        from html import escape  # slow to import, and only notebooks need it

        rows = (
            "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
            for row, tag in zip(self._rows(), ["th", *["td"] * (len(self.steps) + 1)])
        )
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        # Jupyter would typeset whatever stands between two dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(self._title())}</b></p>'
            f"<table>{body}</table><p><small>{FORMULA}</small></p></div>"
        )

    def _spell(self, symbols: Sequence[int]) -> str:
        return " ".join(
            "<s>" if symbol == START else self._names[symbol] if self._names else str(symbol)
            for symbol in symbols
        )

    def _title(self) -> str:
        history = self.steps[-1].history
        given = f" | {self._spell(history)}" if history else ""
        return f"p({self._spell([self.token])}{given}) = {self.prob:.6g}"

    def _rows(self) -> list[list[str]]:
        rows = [list(Step._fields), ["0", *[""] * 6, f"{self.uniform:.6g}"]]
        for order, history, *numbers in self.steps:
            cells = [f"{x:.6g}" if isinstance(x, float) else str(x) for x in numbers]
            rows.append([str(order), self._spell(history), *cells])
        return rows


def _step(lm: NGramLM, history: tuple[int, ...], token: int) -> Step:
    counts, k = lm.counts, len(history) + 1
    gram = np.array([*history, token])[:, None]
    parent, node = int(counts.trie.find(gram[:-1])[0]), counts.trie.find(gram)[0]
    adjusted = adjusted_counts(counts, k)
    count = int(adjusted[node])
    return Step(
        order=k,
        history=history,
        raw=int(counts.raw[k][node]),
        adjusted=count,
        discount=(0.0, *lm.discounts(k))[min(count, 3)],
        total=int(adjusted[counts.trie.successors(k, parent)[0]].sum()),
        gamma=float(lm.tables.gammas[k - 1][parent]),
        p=float(lm.tables.distribution(history)[token]),
    )
