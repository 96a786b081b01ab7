"""A call that takes one string answers anything else with the advice that fits it."""

import numpy as np
import pytest

from tinyllm.text import Corpus, TextLM


@pytest.fixture
def model():
    return TextLM.train(["a b"], 2)


@pytest.mark.parametrize("words", [["a", "b"], ("a",), np.array(["a", "b"])])
def test_a_list_of_strings(model, words):
    with pytest.raises(ValueError, match="join the words with spaces, or call `perplexities`"):
        model.perplexity(words)


@pytest.mark.parametrize("ids", [[2, 3], [[2, 3]], np.array([2, 3])])
def test_a_list_of_ids(model, ids):
    with pytest.raises(ValueError, match=r"for ids, use `\.lm`"):
        model.perplexity(ids)


def test_a_corpus(model, write):
    with pytest.raises(ValueError, match="call `evaluate` or `scores`"):
        model.perplexity(Corpus(write("a.txt", "a b")))


@pytest.mark.parametrize("length", [5, np.int64(5)])
def test_a_length_in_place_of_the_prompt(model, length):
    with pytest.raises(ValueError, match="prompt comes first, and the length is `max_tokens=`"):
        model.generate(length)


@pytest.mark.parametrize("other", [None, [], {"text": "a"}])
def test_anything_else_gets_no_guess(model, other):
    with pytest.raises(ValueError) as caught:
        model.perplexity(other)
    assert str(caught.value) == f"expected one string, but found {other!r}"
