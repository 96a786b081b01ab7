"""`TextLM.explain` of a text: each token, shaded by how much it surprised the model."""

import math
from typing import NamedTuple

from tinyllm.common.printing import aligned, visible
from tinyllm.files.records import Text
from tinyllm.text import scoring
from tinyllm.text.scoring import Scored

DARKEST_BITS = 16


class Token(NamedTuple):
    """One token of an explained text."""

    text: str
    nll: float
    order: int  # of the longest gram that matched
    known: bool

    @property
    def bits(self) -> float:
        """Its surprise, -log2 p."""
        return self.nll / math.log(2)

    @property
    def shade(self) -> float:
        """How dark it is drawn, from 0 to 1."""
        return max(0.0, min(1.0, self.bits / DARKEST_BITS))


class Surprises:
    """A text's `tokens` and its `perplexity`. It shows as a table, or in a notebook as HTML."""

    def __init__(self, text: Text, scored: Scored) -> None:
        tokenizer, (ids, token_nll, orders) = scored.tokenizer, scored.tokens()
        nll = token_nll.tolist()
        known = [token != tokenizer.unk for token in ids]
        self.tokens = list(map(Token, tokenizer.spellings(text, ids), nll, orders, known))
        self.perplexity = scoring.perplexity(sum(nll), len(nll))
        self._separator = tokenizer.separator
        self._ends_line = [token == tokenizer.eos for token in ids]

    def __repr__(self) -> str:
        rows = [["token", "bits", "order", ""]] + [
            [
                token.text + ("" if token.known else " (unknown)"),
                f"{token.bits:.2f}",
                str(token.order),
                ("#" * round(DARKEST_BITS * token.shade)).ljust(DARKEST_BITS),
            ]
            for token in self.tokens
        ]
        lines = [line.rstrip() for line in aligned(rows).split("\n")]
        return "\n".join([*lines, f"perplexity {self.perplexity:.4g}"])

    def _repr_html_(self) -> str:
        spans = "".join(
            _span(token) + ("\n" if ends or token.text == "\n" else self._separator)
            for token, ends in zip(self.tokens, self._ends_line)
        )
        # Jupyter would typeset whatever stands between two dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore" style="white-space: pre-wrap; '
            f'line-height: 1.9">{spans.rstrip()}\n<small>Perplexity {self.perplexity:.4g}. Darker '
            f"is more surprising, up to {DARKEST_BITS} bits. Unknown tokens are underlined."
            f"</small></div>"
        )


def _span(token: Token) -> str:
    """A token as shaded HTML."""
    from html import escape  # slow to import, and only notebooks need it

    style = f"background: rgba(240, 110, 30, {0.85 * token.shade:.2f}); padding: 2px 0"
    style += "" if token.known else "; text-decoration: underline wavy"
    title = f"{token.bits:.2f} bits, order {token.order}"
    return f'<span style="{style}" title="{title}">{escape(visible(token.text))}</span>'
