from pathlib import Path

import pytest

from tinyllm.lm.ngram import NGramLM
from tinyllm.text import Corpus, TextLM


@pytest.fixture
def model(babble, write):
    write("dev.txt", babble(1, 10))
    return TextLM.train(Corpus(write("train.txt", babble(0, 40))), 2)


def test_info_of_a_quantized_model(model):
    model.compile("small", quantize=2)
    info = TextLM.load("small").info()
    n_bytes = sum(path.stat().st_size for path in Path("small").iterdir())
    assert info["bytes_per_gram"] == n_bytes / sum(order["grams"] for order in info["orders"])
    assert (info["bits"], info["verified"]) == (2, True)
    assert info["worst_rounding"] > 0
    assert TextLM.load("small", verify=False).info()["verified"] is False


def test_info_says_which_orders_fell_back():
    # The bigrams' counts include 1, 2, 3 and 4. No word follows more than one other.
    lines = ["a b c"] + ["d"] * 2 + ["e"] * 3 + ["f"] * 4
    assert [order["fallback"] for order in TextLM.train(lines, 2).info()["orders"]] == [True, False]


@pytest.mark.parametrize(("name", "value"), [("n", 2), ("discount", 0.9), ("vocab_size", 999)])
def test_a_fitted_models_settings_cannot_be_changed(name, value, model):
    with pytest.raises(AttributeError):
        setattr(model.lm, name, value)
    model.lm.save("m.safetensors")
    assert NGramLM.load("m.safetensors").logprobs([2]).tolist() == model.lm.logprobs([2]).tolist()


def test_the_kind_of_iterable_does_not_change_the_model(prose, tinyllm):
    text = "\n".join(prose)
    for name, texts in {"list": [text], "tuple": (text,), "iterator": iter([text])}.items():
        TextLM.train(texts, 3, tokenizer="bytes").save(name)
    assert tinyllm.files("list") == tinyllm.files("tuple") == tinyllm.files("iterator")


def test_a_string_can_stand_for_a_whole_file(prose, tinyllm, write):
    text = "\n".join(prose)
    TextLM.train(iter([text]), 3, tokenizer="bytes", whole_files=True).save("string")
    assert tinyllm.files("string") == tinyllm.train(write("a.txt", text))
