"""What a model knows of where it came from, and of itself."""

import json
from pathlib import Path

import pytest

from tinyllm.text import Corpus, TextLM
from tinyllm.text.merging import merge

DERIVED = {
    "pruned": lambda model: model.pruned([0, 1]),
    "shrunk": lambda model: model.pruned(max_grams=30),
    "tuned": lambda model: model.tuned(Corpus("dev.txt")),
}


@pytest.fixture
def model(babble, write):
    write("dev.txt", babble(1, 10))
    return TextLM.train(Corpus(write("train.txt", babble(0, 40))), 2)


@pytest.mark.parametrize("how", DERIVED)
def test_a_derived_model_never_replaces_its_texts(model, how):
    derived = DERIVED[how](model)
    for text in ["train.txt", "dev.txt"] if how == "tuned" else ["train.txt"]:
        before = Path(text).read_bytes()
        with pytest.raises(ValueError, match="also an input"):
            derived.export(text)
        assert Path(text).read_bytes() == before


@pytest.mark.parametrize("how", [{}, {"thresholds": [0, 1], "max_grams": 30}])
def test_pruning_takes_one_rule(model, how):
    with pytest.raises(ValueError, match="pruning takes either thresholds"):
        model.pruned(**how)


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


def test_merging_checks_its_models_unless_told_not_to(model):
    model.save("m")
    config = json.loads(Path("m/config.json").read_text())
    config["crc32"]["model.safetensors"] ^= 1
    Path("m/config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="checksum"):
        merge(["m", "m"], "twice")
    assert merge(["m", "m"], "twice", verify=False).grams == model.lm.tables.sizes


def test_a_prompt_of_ids_is_within_the_vocabulary(tinyllm, write_tokens):
    tinyllm.train(write_tokens("t.bin", [0, 1, 2, 0, 1], 3))
    model = TextLM.load("m")
    assert model.prob("2", "0") == model.lm.prob([2], 0)
    assert model.prob("", "0") == model.lm.prob([], 0)
    with pytest.raises(ValueError, match=r"token id 3 is outside 0\.\.2$"):
        model.predict("0 3")
