import itertools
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


def test_the_worked_table_for_words_is_the_chapters():
    """V is 5, with </s> and <unk>. The bigrams after b are a, c twice, and </s>."""
    model = TextLM.train(["a b c", "a b a b", "c a b c"], 2, discount=0.5)
    table = model.explain("a b", "c")
    p_c = (2 - 1 / 2) / 8 + 4 * (1 / 2) / 8 / 5  # continuation counts: a 3, b 1, c 2, </s> 2
    assert [step.p for step in table.steps] == pytest.approx(
        [p_c, (2 - 1 / 2) / 4 + 3 * (1 / 2) / 4 * p_c], rel=1e-15, abs=0
    )
    assert repr(table).startswith("p(c | b) = 0.464062\n")
    assert model.explain(["a", "b"], "c").prob == table.prob == model.prob("a b", "c")


@pytest.mark.parametrize("how", [{"min_count": 2}, {"tokenizer": "bytes"}, {"tokenizer": "chars"}])
def test_the_worked_table_ends_in_prob(how, prose):
    model = TextLM.train(["\n".join(prose)], 4, **how)
    for context, word in itertools.product(["", "t", "the boats of the"], ["a", "#"]):
        table = model.explain(context, word)
        assert table.prob == model.prob(context, word)
        assert ("one unknown word" in repr(table)) == ("min_count" in how and word == "#")
