"""Numbers and tables as text."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def aligned(rows: Sequence[Sequence[object]]) -> str:
    cells = [[visible(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in cells)


def visible(text: str) -> str:
    """With escapes in place of newlines and control characters, which would upset a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def json_numbers(values: np.ndarray[Any, Any]) -> list[str]:
    """Each value as JSON, which has null in place of infinity."""
    texts = list(map(repr, values.tolist()))
    for place in (~np.isfinite(values)).nonzero()[0]:
        texts[place] = "null"
    return texts
