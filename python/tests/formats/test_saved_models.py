"""Models saved by release 0.1.0 must open in every later one. Never regenerate these files.

Each is a bigram with D = 1/2, trained on one sequence of three distinct tokens. So each token
follows the one before it with p = 1/2 + 1/2 * p1, where p1 = (1/2) / 3 + (1/2) / V.
"""

from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from tinyllm.text import TextLM

MODELS = next(filter(Path.exists, (p / "course/fixtures/models" for p in Path(__file__).parents)))


@pytest.mark.parametrize(
    ("name", "vocab_size", "ids", "text"),
    [
        ("bytes", 256, b"abc", "abc"),
        ("lines", 256, b"ab\n", "ab"),
        ("ids", 70_000, [69_999, 5, 300], None),
        ("words", 4, [2, 3, 0], "Ä, b!"),
        ("verbatim", 4, [2, 3, 0], "Ä, b!"),
        ("chars", 4, [2, 3, 0], "ä "),
        ("compiled-ids", 70_000, [69_999, 5, 300], None),
        ("compiled-words", 4, [2, 3, 0], "Ä, b!"),
    ],
)
def test_a_released_model_keeps_its_scores(name, vocab_size, ids, text):
    model = TextLM.load(MODELS / name)
    assert model.info()["verified"] == name.startswith("compiled")  # its counts had no checksum
    p = 1 / 2 + (1 / 6 + 1 / 2 / vocab_size) / 2
    assert (model.lm.vocab_size, model.lm.discounts(2)) == (vocab_size, (0.5, 0.5, 0.5))
    assert_allclose(model.lm.perplexity(ids), 1 / p, rtol=1e-15)
    if text:
        assert_allclose(model.perplexity(text), 1 / p, rtol=1e-15)
