"""Arguments are left as they were, wrong ones are explained, and work is in proportion to them."""

import tracemalloc

import pytest

from tinyllm.lm.baselines import add_delta, maximum_likelihood
from tinyllm.lm.ngram import NGramLM
from tinyllm.text import Corpus, TextLM
from tinyllm.text.tokenizer.base import Options
from tinyllm.text.training import new_tokenizer, train_to_directory


@pytest.fixture
def model(prose):
    return TextLM.train(prose[:12], 3)


@pytest.mark.parametrize(("name", "value"), [("n", 2), ("discount", 0.9), ("vocab_size", 999)])
def test_a_fitted_models_settings_cannot_be_changed(name, value, model):
    with pytest.raises(AttributeError):
        setattr(model.lm, name, value)
    model.lm.save("m.safetensors")
    assert NGramLM.load("m.safetensors").logprobs([2]).tolist() == model.lm.logprobs([2]).tolist()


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


def test_the_kind_of_iterable_does_not_change_the_model(prose, tinyllm):
    text = "\n".join(prose)
    for name, texts in {"list": [text], "tuple": (text,), "iterator": iter([text])}.items():
        TextLM.train(texts, 3, tokenizer="bytes").save(name)
    assert tinyllm.files("list") == tinyllm.files("tuple") == tinyllm.files("iterator")


def test_a_string_can_stand_for_a_whole_file(prose, tinyllm, write):
    text = "\n".join(prose)
    TextLM.train(iter([text]), 3, tokenizer="bytes", whole_files=True).save("string")
    assert tinyllm.files("string") == tinyllm.train(write("a.txt", text))


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("eval --data a.txt --model other --model m", "--model"),
        ("eval --data a.txt --mod other --model=m", "--model"),
        ("eval --data a.txt --model m --encoding latin-1 --encoding utf-8", "--encoding"),
        ("lm export --model m --out x --out y", "--out"),
        ("lm merge m m --out x --out y", "--out"),
        ("lm train ngram --train a.txt --out x --n 2 --n 3", "--n"),
        ("lm train ngram --train a.txt --out x --n 2 --tokenizer bytes --tokenizer words", "--tok"),
        ("lm filter --model m --data a.txt --out x --max-ppl 5 --max-ppl 50", "--max-ppl"),
        ("generate --model m --seed 0 --seed 1", "--seed"),
        ("generate --model m --temperature 1 --temperature 2", "--temperature"),
    ],
)
def test_a_repeated_flag_is_a_usage_error(command, flag, model, prose, tinyllm, write):
    model.save("m")
    write("a.txt", prose)
    assert flag in tinyllm.fails(command, status=2).splitlines()[-1]


@pytest.mark.parametrize("baseline", [add_delta, maximum_likelihood])
def test_a_baseline_of_a_model_shows_the_right_call(baseline, model):
    for wrong in model.lm, model:
        with pytest.raises(ValueError, match=r"\.counts\b"):
            baseline(wrong)


def test_a_function_is_no_tokenizer(prose):
    with pytest.raises(ValueError, match="tokenizer"):
        TextLM.train(prose, 2, tokenizer=str.split)


@pytest.mark.parametrize("baseline", [add_delta, maximum_likelihood])
def test_saving_a_baseline_gives_the_true_cause(baseline, model):
    lm = baseline(model.lm.counts)
    for unsaveable in lm, TextLM(lm, model.tokenizer):
        with pytest.raises(ValueError, match="baseline"):
            unsaveable.save("never")


def peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("command", ["lm predict --prompt 3", "lm export --ids --out m.arpa"])
def test_a_large_vocabulary_is_not_named_all_at_once(command, tinyllm, write_tokens):
    """A string for each id would take over 56 bytes. A few numbers for each take less."""
    small, large, peaks = 1 << 15, 1 << 18, []
    for size in small, large:
        tinyllm.train(write_tokens("a.bin", range(32), size))
        peaks.append(peak_bytes(tinyllm, f"{command} --model m --threads 1"))
    assert peaks[1] - peaks[0] < 48 * (large - small)


@pytest.mark.parametrize("kind", [list, tuple])
def test_only_the_end_of_a_long_context_is_looked_at(kind, model):
    context = kind(["of", "the"] * 10_000)
    assert model.prob(context, "light") == model.prob("of the", "light")
    assert peak_bytes(model.prob, context, "light") < 2 * len(context)  # a copy takes 8 for each
