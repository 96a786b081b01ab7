"""Module M07.2: Ney's estimate of the absolute discount."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np


def ney_ratio(n1: int, n2: int) -> tuple[int, int]:
    """Y = n1 / (n1 + 2 n2) as a numerator and a denominator, for callers that need it exact."""
    return n1, n1 + 2 * n2


def ney_discount(counts: Mapping[Any, float]) -> float:
    """Y, where n1 of the counts are 1 and n2 of them are 2."""
    values = list(counts.values())
    for count in values:
        if isinstance(count, bool | np.bool_) or not 0 <= count < math.inf:
            raise ValueError(f"a count must be a finite number of at least 0, but one is {count!r}")
    if 1 not in values:
        raise ValueError(f"none of the {len(values)} counts is 1, so Ney's discount is undefined")
    numerator, denominator = ney_ratio(values.count(1), values.count(2))
    return numerator / denominator
