import datetime
import decimal
import math

import numpy as np
import pytest

from tinyllm.common.printing import json_numbers, record_json, strict_json, visible


def test_numbers_that_json_lacks_become_null():
    values = np.array([0.1, -2, math.inf, -math.inf, math.nan, 1e300])
    assert json_numbers(values) == ["0.1", "-2.0", "null", "null", "null", "1e+300"]
    assert strict_json({"a": [math.inf, (1.5, math.nan)]}) == '{"a": [null, [1.5, null]]}'


def test_other_values_become_strings():
    values = [datetime.datetime(2020, 1, 2, 3, 4), decimal.Decimal("1.10"), "é"]
    assert strict_json(values) == '["2020-01-02T03:04:00", "1.10", "\\u00e9"]'
    assert record_json({"a": "é"}) == '{"a": "é"}'
    with pytest.raises(ValueError, match="cannot hold the bytes b'x'"):
        strict_json([b"x"])


def test_control_characters_are_shown_as_escapes():
    assert visible("é a\n\x1b[0m") == r"é a\n\x1b[0m"
