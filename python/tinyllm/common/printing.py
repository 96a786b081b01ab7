"""Numbers and tables as text."""

import json
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # the command line prints its help without numpy
    import numpy as np


def aligned(rows: Sequence[Sequence[object]]) -> str:
    """The rows as a table, with each column aligned to the right."""
    cells = [[visible(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in cells)


def visible(text: str) -> str:
    """The text with escapes for newlines and control characters, which would upset a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def json_numbers(values: np.ndarray[Any, Any]) -> list[str]:
    """Each value as JSON, which has null in place of infinity."""
    texts = list(map(repr, values.tolist()))
    for i in (~(abs(values) < math.inf)).nonzero()[0]:
        texts[i] = "null"
    return texts


def strict_json(value: Any) -> str:
    """Standard JSON, with null for infinity and NaN, and with dates and the like as strings."""
    return json.dumps(_finite(value), default=_as_string)


def record_json(record: dict[str, Any]) -> str:
    """A user's record as JSON. Infinity and NaN are refused, and non-ASCII text is not escaped."""
    return json.dumps(record, ensure_ascii=False, allow_nan=False, default=_as_string)


def _finite(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return [_finite(item) for item in value] if isinstance(value, list | tuple) else value


def _as_string(value: Any) -> str:
    if isinstance(value, bytes):
        raise ValueError(f"JSON cannot hold the bytes {value!r:.40}, as Parquet can")
    return str(value.isoformat() if hasattr(value, "isoformat") else value)
