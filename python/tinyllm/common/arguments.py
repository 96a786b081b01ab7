"""The toolkit's limits, and its checks of callers' arguments.

`lm/ngram.py` must work without the toolkit, and so has checks of its own.
"""

from numbers import Integral, Real
from typing import Any, Literal

MAX_ORDER = 64
MAX_VOCAB_SIZE = 2**26


def is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def checked_int(name: str, value: Any, low: int, high: int) -> int:
    if not is_integer(value) or not low <= value <= high:
        raise ValueError(f"{name} must be an integer from {low} to {high}, but it is {value!r}")
    return int(value)


def checked_order(n: Any) -> int:
    return checked_int("the order n", n, 1, MAX_ORDER)


def checked_discount(discount: Any) -> float | Literal["modified"]:
    if isinstance(discount, str) and discount == "modified":
        return "modified"
    if isinstance(discount, Real) and not isinstance(discount, bool) and 0 < float(discount) <= 1:
        return float(discount)
    raise ValueError(f'the discount must be "modified" or in (0, 1], but it is {discount!r}')
