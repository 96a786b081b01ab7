"""The worked table behind one probability, order by order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tinyllm.arrays.symbols import START
from tinyllm.arrays.tables import Tables
from tinyllm.common.printing import aligned
from tinyllm.lm import kneser_ney as kn

FORMULA = "p = (adjusted - discount) / total + gamma * p of the row above"


class Step(NamedTuple):
    """One order's row of the worked table."""

    order: int
    history: tuple[int, ...]
    raw: int  # how often the token followed that history
    adjusted: int  # the count that Kneser-Ney uses in its place
    discount: float  # what is taken from the adjusted count
    total: int  # of the adjusted counts after the history. If it is 0, p stays as it was.
    gamma: float  # the share that the discounts hand to the order below
    p: float


class Explanation:
    """How one probability comes about. It shows as a table, or in a notebook as HTML.

    `steps` has a row for each order from 1 up, and `prob` is exactly what the model gives. That is
    the last row's p, divided by `class_size` if the token stands for a word outside the vocabulary.
    """

    def __init__(
        self,
        tables: Tables,
        history: tuple[int, ...],
        token: int,
        names: Sequence[str] | None,
        class_size: float = 1.0,
    ) -> None:
        if names is not None and len(names) < tables.vocab_size:
            raise ValueError(f"there are {tables.vocab_size} ids, but only {len(names)} names")
        self.prob = tables.prob(history, token) / class_size
        self.token, self.uniform, self._names = token, 1 / tables.vocab_size, names
        self.class_size = class_size
        endings = [history[start:] for start in range(len(history), -1, -1)]
        self.steps = [_step(tables, ending, token) for ending in endings]

    def __repr__(self) -> str:
        return "\n".join([self._title(), aligned(self._rows()), FORMULA])

    def _repr_html_(self) -> str:
        from html import escape  # slow to import, and only notebooks need it

        def cells(tag: str, row: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"

        heading, *rows = self._rows()
        body = cells("th", heading) + "".join(cells("td", row) for row in rows)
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
        asked = f"p({self._spell([self.token])}{given})"
        if self.class_size > 1:
            asked = f"p(one unknown word{given}) = {asked} / {self.class_size:.6g}"
        return f"{asked} = {self.prob:.6g}"

    def _rows(self) -> list[list[str]]:
        rows = [list(Step._fields), ["0", *[""] * 6, f"{self.uniform:.6g}"]]
        for order, history, *numbers in self.steps:
            cells = [f"{x:.6g}" if isinstance(x, float) else str(x) for x in numbers]
            rows.append([str(order), self._spell(history), *cells])
        return rows


def _step(tables: Tables, history: tuple[int, ...], token: int) -> Step:
    """The row of the order whose history this is."""
    counts, k = tables.known_counts(), len(history) + 1
    trie, gram = counts.trie, np.array([*history, token])[:, None]
    parent, node = int(trie.find(gram[:-1])[0]), trie.find(gram)[0]
    adjusted, ends = counts.adjusted(k), trie.ends[k - 1]
    return Step(
        order=k,
        history=history,
        raw=int(counts.raw[k][node]),
        adjusted=int(adjusted[node]),
        discount=float(kn.discount_taken(adjusted[node], tables.discounts(k))),
        total=int(adjusted[ends[parent - 1] : ends[parent]].sum(dtype=np.int64)) if parent else 0,
        gamma=float(tables.gammas.take(np.array(trie.starts[k - 1] + parent))),
        p=tables.prob(history, token),
    )
