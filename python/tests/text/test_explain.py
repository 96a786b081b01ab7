import math

import pytest
from pytest import approx

from tinyllm.text import TextLM

PETS = ["the cat sat", "the cat ran", "the dog sat"]


@pytest.fixture
def pets():
    model = TextLM.train(PETS, 2, discount=0.5)
    model.save("m")
    return model


def test_explain_keeps_users_text_as_text(pets):
    text = "the <b>\x1b\ncat"
    explained = pets.explain(text)
    assert [(token.text, token.order, token.known) for token in explained.tokens] == [
        *[("the", 2, True), ("<b>\x1b", 0, False), ("</s>", 1, True)],
        *[("cat", 1, True), ("</s>", 1, True)],
    ]
    assert explained.perplexity == approx(pets.perplexity(text), rel=1e-12, abs=0)
    bits = -math.log2(1 / 3 * 3 / 8 / 7)
    assert str(explained).split("\n")[2] == f"<b>\\x1b (unknown)  {bits:.2f}      0  ######"
    html = explained._repr_html_()
    assert f'underline wavy" title="{bits:.2f} bits, order 0">&lt;b&gt;\\x1b</span> <span' in html
    assert f"rgba(240, 110, 30, {0.85 * bits / 16:.2f})" in html
    assert (html.count("&lt;/s&gt;</span>\n"), html.count("wavy"), "<b>" in html) == (2, 1, False)
    assert pets.explain("").tokens == []
    in_bytes = TextLM.train(["ab"], 2, tokenizer="bytes").explain("a\né")
    assert [token.text for token in in_bytes.tokens] == ["a", "\n", "\\xc3", "\\xa9"]
