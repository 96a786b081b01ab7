"""`math.fsum`, at the speed of numpy."""

import math

from tinyllm.common.array_types import Floats
from tinyllm.parallel import spans

FSUM_LIMIT = 512  # up to this many values, plain fsum is the faster way


def exact_sum(values: Floats) -> float:
    """The sum of values that are not negative, such as NLLs, without the drift of rounding."""
    try:
        if len(values) <= FSUM_LIMIT:
            return math.fsum(values.tolist())
        return math.fsum(x for span in spans(0, len(values)) for x in _partial_sums(values[span]))
    except OverflowError:
        return math.inf
    except ValueError:  # infinities of both signs
        return math.nan


def _partial_sums(values: Floats) -> list[float]:
    """Two floats that carry the sum to about 80 bits.

    Adding and subtracting a large power of two rounds every value to one coarse grid, on which
    numpy adds without error. What the rounding left over is too small for its errors to show.
    """
    largest = float(values.max())
    if not largest < 1e300:
        return [*values.tolist()]
    shift = math.ldexp(2.0, math.frexp(largest * len(values))[1])
    rounded = values + shift
    rounded -= shift
    coarse = float(rounded.sum())
    rounded -= values  # Now it holds what the rounding added to each value.
    return [coarse, -float(rounded.sum())]
