"""Models saved by a release must open in every later one. Never regenerate these files.

Most are bigrams with D = 1/2, trained on one sequence of three distinct tokens. So each token
follows the one before it with p = 1/2 + 1/2 * p1, where p1 = (1/2) / 3 + (1/2) / V.
"""

import shutil
import struct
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


@pytest.mark.parametrize("name", ["checked", "compiled-2", "quantized"])
def test_a_saved_trigram_keeps_its_scores(name):
    """The second and third tokens also follow their two symbols, with 1/2 + 1/2 of the above."""
    model, p = TextLM.load(MODELS / name), 1 / 2 + (1 / 6 + 1 / 8) / 2
    assert model.info()["verified"]
    assert_allclose(model.perplexity("Ä, b!"), (p * (1 / 2 + p / 2) ** 2) ** (-1 / 3), rtol=1e-15)
    assert_allclose(model.prob(["ä", "b"], "ä"), (1 / 6 + 1 / 8) / 4, rtol=1e-15)


def test_tables_of_version_1_migrate_to_what_their_source_compiles_to(tinyllm):
    model = TextLM.load(MODELS / "compiled-words")
    model.compile("migrated")
    TextLM.train(["ä b"], 2, discount=0.5, lowercase=True, strip_punctuation=True).compile("fresh")
    assert tinyllm.files("migrated")["model.tables"][16] == 2
    for name in "migrated", "fresh":
        TextLM.load(name).export(f"{name}.arpa")
    assert Path("migrated.arpa").read_bytes() == Path("fresh.arpa").read_bytes()


@pytest.mark.parametrize("keys", [(5, 6, 8, 8), (5, 6, 9, 8), (5, 6, 8, 12), (6, 7, 8, 9)])
def test_damaged_grams_of_version_1_are_refused_even_unverified(keys):
    """Its unigrams' keys are 6 + token, for <s>, </s> and two words."""
    tables = Path(shutil.copytree(MODELS / "compiled-words", "m"), "model.tables")
    data, sound = tables.read_bytes(), struct.pack("<4q", 5, 6, 8, 9)
    tables.write_bytes(data.replace(sound, struct.pack("<4q", *keys)))
    with pytest.raises(ValueError, match="its grams of order 1 are damaged"):
        TextLM.load("m", verify=False)
