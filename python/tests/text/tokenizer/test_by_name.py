import pytest

from tinyllm.text import Corpus, TextLM
from tinyllm.text.tokenizer.base import Options
from tinyllm.text.training import new_tokenizer, train_to_directory


@pytest.fixture
def model(prose):
    return TextLM.train(prose[:12], 3)


@pytest.mark.parametrize("name", ["words", "verbatim", "chars"])
def test_one_tokenizer_trains_two_models(name, tinyllm, write):
    first, second = Corpus(write("a.txt", ["a b c"])), Corpus(write("b.txt", ["x y a"]))
    tokenizer = new_tokenizer(name, Options(), first)
    train_to_directory(first, "first", 3, tokenizer)
    train_to_directory(second, "second", 3, tokenizer)
    assert tinyllm.files("second") == tinyllm.train(f"b.txt --tokenizer {name}")


@pytest.mark.parametrize("route", ["to a directory", "in memory"])
def test_a_model_can_lend_its_tokenizer(route, model, prose, tinyllm, write):
    model.save("before")
    corpus, scores = Corpus(write("a.txt", prose[12:])), model.evaluate(prose)
    if route == "in memory":
        TextLM.train(corpus, 2, tokenizer=model.tokenizer).save("other")
    else:
        train_to_directory(corpus, "other", 2, model.tokenizer)
    assert model.tokenizer.vocab_size == model.lm.vocab_size
    assert model.evaluate(prose) == scores
    model.save("after")
    assert tinyllm.files("after") == tinyllm.files("before")
    assert TextLM.load("other").lm.n == 2


def test_a_function_is_no_tokenizer(prose):
    with pytest.raises(ValueError, match="tokenizer"):
        TextLM.train(prose, 2, tokenizer=str.split)
