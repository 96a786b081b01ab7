"""Module M07.2: Ney's estimate of the absolute discount."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np


def ney_discount(counts: Mapping[Any, float]) -> float:
    """Ney's discount, Y = n1 / (n1 + 2 n2), where n1 of the values of `counts` are 1 and n2 are 2.

    Raises ValueError if no count is 1, or if any is negative, not finite, or a bool.
    """
    values = list(counts.values())
    if not {bool, np.bool_}.isdisjoint(map(type, values)):
        raise ValueError("a count must be a finite number of at least 0, but one is a bool")
    for count in set(values):
        if not 0 <= count < math.inf:
            raise ValueError(f"a count must be a finite number of at least 0, but one is {count!r}")
    n1, n2 = values.count(1), values.count(2)
    if not n1:
        raise ValueError(f"none of the {len(values)} counts is 1, so Ney's discount is undefined")
    return n1 / (n1 + 2 * n2)
