"""How text is prepared for a model that was made elsewhere."""

import pickle
import re
from pathlib import Path

import pytest
from pytest import approx

from tinyllm.text import Corpus, TextLM
from tinyllm.text.filter import Rules, filter_corpus

PIECES = [" ".join(f"{{0}}w{i} s" for i in range(first, first + 5)) for first in range(12)]


def zeros(text):
    return re.sub(r"\d", "0", text).replace("\n", " ")


def test_options_for_a_file(tinyllm, write):
    model = TextLM.train(["a b", "b a c"], 2, tokenizer="verbatim")
    model.export("m.arpa"), model.save("m")
    expected, flags = model.perplexity("a b"), "--data t.txt --lowercase --strip-punctuation"
    write("t.txt", ["A, B!"])
    assert tinyllm(f"eval --model m.arpa {flags}")["ppl"] == approx(expected, rel=1e-7, abs=0)
    assert (
        tinyllm(f"lm filter --model m.arpa {flags} --minus m.arpa --max-oov 0 --out k")["kept"] == 1
    )
    assert "has its own tokenizer" in tinyllm.fails(f"eval --model m {flags}")
    assert "has its own options" in tinyllm.fails(f"eval --model m.arpa --tokenizer m {flags}")
    TextLM.train(["a b"], 2, lowercase=True).export("noted.arpa")
    assert TextLM.load("noted.arpa", strip_punctuation=True).ids("A, B!") == [2, 3]


def test_a_directory_lends_a_file_its_preparation_but_not_its_words():
    TextLM.train(["x"], 1, lowercase=True).save("like")
    TextLM.train(["a b"], 2, tokenizer="verbatim").export("m.arpa")
    assert TextLM.load("m.arpa", tokenizer="like").ids("A X") == [2, 1]


@pytest.mark.parametrize("how", [{}, {"tokenizer": "chars"}, {"tokenizer": "bytes", "lines": True}])
def test_clean_comes_before_every_query(how, write, chunking):
    plain = TextLM.train(["in 0 or 00", "or 0 in"], 3, **how)
    plain.compile("m")
    model = pickle.loads(pickle.dumps(TextLM.load("m", clean=zeros)))
    texts = ["in 7\nor 42", "", "or 1 x"]
    cleaned = list(map(zeros, texts))
    assert model.perplexities(texts).tolist() == plain.perplexities(cleaned).tolist()
    assert model.evaluate(texts) == plain.evaluate(cleaned) | {"bpb": None, "bytes": None}
    assert (
        model.evaluate(Corpus(write("t", ["or 1", "7"])))["ppl"]
        == plain.evaluate(["or 0", "0"])["ppl"]
    )
    for ask in TextLM.logprob, TextLM.ids, TextLM.predict, TextLM.generate:
        assert ask(model, texts[0]) == ask(plain, cleaned[0])
    assert model.perplexity(texts[0]) == approx(plain.perplexity(cleaned[0]), rel=1e-14, abs=0)
    assert model.explain(texts[2]).tokens == plain.explain(cleaned[2]).tokens
    assert model.prob("or 1", "</s>") == plain.prob("or 0", "</s>")
    assert model.advance(model.start(), "5") == plain.advance(plain.start(), "0")
    assert "5" in model and model.words == plain.words
    assert filter_corpus(model, Corpus("t"), "kept", Rules(max_oov=0))["kept"] == 2


def test_a_typed_end_is_history_to_every_query():
    plain = TextLM.train(["a b", "a b", "c"], 2, discount=0.5)
    plain.save("m")
    for model in plain, TextLM.load("m", clean=str):
        assert model.prob("a </s>", "b") == model.prob("", "b", bos=False)  # nothing follows </s>
        assert model.generate("a", temperature=0) == "b"
        assert model.generate("a </s>", temperature=0) == ""  # the likeliest unigram is </s>


def test_flags_that_no_model_takes_are_refused(tinyllm, write):
    TextLM.train(["a b"], 2).save("m")
    assert "has its own tokenizer" in tinyllm.fails("lm mix m m --weights 1 1 --lowercase --out x")
    TextLM.train(["a b c"], 2).save("other")
    write("bare.safetensors", Path("m/model.safetensors").read_bytes())
    command = "lm counts --model bare.safetensors --n 1 --tokenizer"
    assert "it has 4 ids, but <words> has 5" in tinyllm.fails(f"{command} other")
    assert tinyllm(f"{command} m")["listed"] == 3


@pytest.mark.parametrize("how", [{"top_p": None}, {"temperature": None}, {"seed": "x"}])
def test_sampling_settings_of_the_wrong_type(how):
    with pytest.raises(ValueError, match=next(iter(how))):
        TextLM.train(["a b"], 2).generate(**how)


def test_a_model_that_cleans_is_never_written():
    plain = TextLM.train(["a"], 2)
    plain.save("m")
    model = TextLM.load("m", clean=zeros)
    for write in model.save, model.compile, model.pruned([0, 1]).export:
        with pytest.raises(ValueError, match="no file can hold"):
            write("never")
    with pytest.raises(ValueError, match="the clean function is None in model 1"):
        TextLM.mix([plain, model], weights=[1, 1])
    with pytest.raises(ValueError, match="must return a str"):
        TextLM.load("m", clean=str.split).perplexity("a")
    with pytest.raises(ValueError, match="takes a function"):
        TextLM.load("m", clean=True)


@pytest.mark.parametrize(("mark", "needed"), [("▁", "SentencePiece"), ("Ġ", "tokenizer.json")])
def test_a_model_of_pieces_refuses_raw_words(mark, needed, tinyllm, write):
    lines = [line.format(mark) for line in PIECES]
    TextLM.train(lines, 2, tokenizer="verbatim").export("m.arpa")
    model, raw = TextLM.load("m.arpa"), "this is one line of as many plain words as are needed"
    assert model.evaluate([*lines, ""])["oov"] == 0
    assert model.advance(model.start(), "unknown")[0] < 0
    for ask in model.perplexity, model.logprob, lambda text: model.perplexities([*lines, text]):
        with pytest.raises(ValueError, match=f"model of pieces.*{needed}"):
            ask(raw)
    assert "--tokenizer" in tinyllm.fails(f"eval --model m.arpa --data {write('t', [raw])}")
    assert TextLM.train([raw, f"{mark}a"], 2).perplexity(raw) < 9


def test_markers_do_not_go_through_clean():
    plain = TextLM.train(["A B", "B"], 2)
    plain.save("m")
    model = TextLM.load("m", clean=lambda text: "A" if "<" in text else text.upper().strip())
    for word, as_prepared in ("b", "B"), ("</s>", "</s>"), ("<unk>", "<unk>"), ("\n", "\n"):
        assert model.prob("a", word) == plain.prob("A", as_prepared)
    assert model.count("a b") == 1
    assert model.most_common(2) == plain.most_common(2)
    assert model.predict("a", starts_with="b") == plain.predict("A", starts_with="B") != []
    assert model.generate("a", temperature=0) == "B"
    assert model.info() == TextLM.load("m").info()


def test_models_with_one_clean_function_mix():
    TextLM.train(["in 0"], 2).save("first")
    TextLM.train(["or 00"], 2).save("second")
    paths, how = ["first", "second"], {"weights": [1, 2]}
    mixture = TextLM.mix([TextLM.load(path, clean=zeros) for path in paths], **how)
    assert mixture.logprob("in 7 or 42") == TextLM.mix(paths, **how).logprob("in 0 or 00")


@pytest.mark.parametrize(("mark", "is_scored"), [("▁", False), ("Ġ", True)])
def test_under_bpe_a_line_of_one_word_needs_no_mark(mark, is_scored):
    model = TextLM.train([line.format(mark) for line in PIECES], 2, tokenizer="verbatim")
    if is_scored:
        assert model.evaluate(["example.org/page"])["oov"] == 1
    else:
        with pytest.raises(ValueError, match="model of pieces"):
            model.evaluate(["example.org/page"])
