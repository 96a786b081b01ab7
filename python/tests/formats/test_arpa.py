import gzip
import math
import random
import re
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from pytest import approx

from tinyllm.arrays.lexicon import Fields
from tinyllm.formats.arpa.numbers import parse_floats
from tinyllm.text import TextLM

ARPA = """\
\\data\\
ngram 1=5
ngram 2=3
ngram 3=2

\\1-grams:
-99\t<s>\t-0.5
-1.0\t</s>
-2.0\t<unk>
-0.6\ta\t-0.25
-0.7\tb\t2.5e-05

\\2-grams:
-0.1\t<s> a\t-0.125
-0.2\ta b\t0.5
-0.3\tb </s>

\\3-grams:
-0.01\t<s> a a
-0.02\tb a b

\\end\\
"""
# "<s> a a" lacks its suffix, and "b a b" its prefix.
LOG10 = {
    "a b": -0.1 + (-0.125 - 0.2) + (0.5 - 0.3),
    "a a": -0.1 - 0.01 + (-0.25 - 1.0),
    "b a b": (-0.5 - 0.7) + (0.000025 - 0.6) - 0.02 + (0.5 - 0.3),
    "b a z": (-0.5 - 0.7) + (0.000025 - 0.6) + (-0.25 - 2.0) - 1.0,
    "": -0.5 - 1.0,
}


def log10(model, sentence):
    return model.logprob(sentence) / math.log(10)


def reversed_sections(text):
    return re.sub(r"(?m)(^-.*\n)+", lambda found: "".join(found[0].splitlines(True)[::-1]), text)


VARIANTS = {
    "plain": ARPA,
    "prose": "About \\data\\ files:\n\\1-grams:\n-1 decoy\n\n  " + ARPA + "Thanks.\n",
    "bom and crlf": "\ufeff" + ARPA.replace("\n", "\r\n"),
    "spaces": ARPA.replace("\t", " \t ").replace("\n", "  \n "),
    "padded counts": ARPA.replace("ngram 1=", "ngram  1=     "),
    "no blank lines": ARPA.replace("\n\n", "\n").rstrip(),
    "empty last section": ARPA.replace("=2\n", "=2\nngram 4=0\n").replace("\\e", "\\4-grams:\n\\e"),
    "any order": reversed_sections(ARPA),
    "exponents": ARPA.replace("-0.6", "-6E-1"),
    "<s> at 0": ARPA.replace("-99", "0"),
    "<s> with a probability": ARPA.replace("-99", "-1.5"),
    "<s> <s>": ARPA.replace("2=3", "2=5").replace("-0.3", "-1 <s> <s> -1\n-1 </s> <s> -1\n-0.3"),
    "<UNK>": ARPA.replace("<unk>", "<UNK>"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_backoff_rule(variant, write, chunking):
    model = TextLM.load(write("any name", VARIANTS[variant]))
    assert {sentence: log10(model, sentence) for sentence in LOG10} == approx(
        LOG10, rel=1e-13, abs=0
    )
    assert_allclose(model.scores(list(LOG10)).nll / -math.log(10), list(LOG10.values()), 1e-13)
    assert math.log10(model.prob("b a", "b")) == approx(-0.02, rel=1e-12, abs=0)
    assert model.lm.logprobs(model.tokenizer.context("a b"))[0] == approx(
        0.2 * math.log(10), rel=1e-12, abs=0
    )
    assert model.tokenizer.name == "verbatim"


def test_a_chain_of_missing_prefixes(write):
    longer = ARPA.replace("=2\n", "=2\nngram 4=1\n").replace("\\e", "\\4-grams:\n-.03 b b a a\n\\e")
    expected = (-0.5 - 0.7) + (0.000025 - 0.7) + (0.000025 - 0.6) - 0.03 + (-0.25 - 1.0)
    model = TextLM.load(write("m", longer))
    assert log10(model, "b b a a") == approx(expected, rel=1e-13, abs=0)
    assert log10(model, "b a b") == approx(LOG10["b a b"], rel=1e-13, abs=0)


def test_without_unk_an_unknown_word_gets_minus_100(write):
    text = ARPA.replace("-2.0\t<unk>\n", "").replace("1=5", "1=4")
    assert log10(TextLM.load(write("m.gz", gzip.compress(text.encode()))), "z") == approx(
        -101.5, rel=1e-12, abs=0
    )


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("\n\\end\\\n", "", "line 20: the file ends before"),
        (" a b\n\n\\end\\\n", "", "line 20: '-0.02 b' is not a probability, 3 words"),
        ("b </s>", "b </s> 0 0", "line 16: '-0.3 b </s> 0 0' is not"),
        ("2=3", "2=4", "line 18: the header promises 4 2-grams, but the section has 3"),
        (
            "2=3",
            f"2={10**17}",
            "line (6: the header's 100,000,.* grams take|18: the header promises)",
        ),
        ("1=5", f"1={2**26 + 1}", "line 2: the limits are"),
        ("ngram 2", "ngram 3", "line 3: expected ngram 2=, found 'ngram 3=3'"),
        ("ngram 1=5", "ngram", "line 2: expected ngram 1="),
        ("\\2-grams", "\\3-grams", r"line 13: expected \\2-grams:"),
        ("\\end", "\\4-grams:\n\\end", r"line 22: expected \\end"),
        ("b </s>", "z </s>", "line 16: '-0.3 z </s>' has a word that is not among the unigrams"),
        ("b </s>", "a b", "line 16: the gram 'a b' is repeated from line 15"),
        ("\ta\t", "\tb\t", "line 11: the gram 'b' is repeated from line 10"),
        ("-0.2\t", "nan\t", "line 15: 'nan a b 0.5' does not begin with a log10 probability"),
        ("-0.2\t", "-0,2\t", "line 15: .* probability"),
        ("-0.2\t", "0.2\t", "line 15: .* probability"),
        ("\t0.5", "\tnan", "line 15: .* backoff"),
        ("\t0.5", "\tinf", "line 15: .* backoff"),
        ("\t</s>", "\tend", "line 13: the unigrams lack </s>"),
        ("b </s>", "é </s>", r"line 16: '-0.3 \\xe9 </s>' has a word that is not"),
        ("\\data\\", "data", "not a model"),
    ],
)
def test_faults_have_line_numbers(old, new, fault, write, chunking):
    assert old in ARPA
    with pytest.raises(ValueError, match=f"^bad: {fault}"):
        TextLM.load(write("bad", ARPA.replace(old, new).encode("latin-1")))


def test_other_models_are_named_for_what_they_are(tinyllm, write):
    write("k.bin", b"mmap lm http://kheafield.com/code format version 5\n\0")
    assert "k.bin: this KenLM binary is damaged" in tinyllm.fails("lm info --model k.bin")
    assert "unzip" in tinyllm.fails(f"lm info --model {write('m.zip', 'PK')}")
    assert "not a safetensors" in tinyllm.fails(f"lm info --model {write('m.safetensors', '')}")
    assert tinyllm(f"lm info --model {write('m', ARPA)}")["orders"][0]["discounts"] is None
    with pytest.raises(ValueError, match="needs counts"):
        TextLM.load("m").save("folder")
    assert "m is also an input" in tinyllm.fails("lm export --model m --out m")


def test_the_exported_text():
    """Trained on "a" with D = 1/2: p1 is 1/4 + 1/6 when seen and 1/6 when not, and gamma is 1/2."""
    TextLM.train(["a"], 2, discount=0.5, tokenizer="verbatim").export("m.arpa")
    seen, unseen, follows, half = (f"{math.log10(p):.8f}" for p in (5 / 12, 1 / 6, 17 / 24, 1 / 2))
    assert Path("m.arpa").read_text() == (
        "\\data\\\nngram 1=4\nngram 2=2\n\n\\1-grams:\n"
        f"-99.00000000\t<s>\t{half}\n{seen}\t</s>\t0.00000000\n"
        f"{unseen}\t<unk>\t0.00000000\n{seen}\ta\t{half}\n\n"
        f"\\2-grams:\n{follows}\t<s> a\n{follows}\ta </s>\n\n\\end\\\n"
    )


@pytest.mark.parametrize("n", [1, 2, 5])
def test_a_round_trip(n, tinyllm, write, prose, chunking, close):
    odd = "\\data\\ \\2-grams: \\end\\ ż\xa0ż -1.5 " + "long" * 9
    tinyllm.train(write("a", [*prose[:3], odd]) + " --tokenizer verbatim", n=n)
    tinyllm("lm export --model m --out m.arpa.gz")
    expected = tinyllm(f"eval --model m --data a {write('b', prose)}") | {"n": max(n, 2)}
    assert tinyllm("eval --model m.arpa.gz --data a b") == close(expected, 1e-7)
    tinyllm("lm export --model m.arpa.gz --out again.arpa")
    assert Path("again.arpa").read_bytes() == gzip.decompress(Path("m.arpa.gz").read_bytes())


def test_bytes_need_ids(tinyllm, write):
    tinyllm.train(write("a", "abab"))
    assert "pass --ids" in tinyllm.fails("lm export --model m --out m.arpa")
    tinyllm("lm export --model m --out m.arpa --ids")
    text = Path("m.arpa").read_text()
    assert "ngram 1=259\n" in text
    assert "-99.00000000\t</s>\t0.00000000\n-99.00000000\t<unk>\t0.00000000\n" in text
    expected = -TextLM.load("m").lm.nll(b"ab\0\xff").sum()
    assert TextLM.load("m.arpa", tokenizer="verbatim").logprob("97 98 0 255", eos=False) == approx(
        expected, abs=1e-6
    )


def test_whitespace_is_escaped():
    model = TextLM.train(["a b\tc"], 3, tokenizer="chars")
    model.export("m.arpa")
    escaped = TextLM.load("m.arpa", tokenizer="verbatim").logprob("a <U+0020> b <U+0009>")
    assert escaped == approx(model.logprob("a b\t"), abs=1e-6)


def test_numbers_are_parsed_as_float_parses_them():
    rng = random.Random(0)
    texts = [f"{rng.uniform(-11, 2):.{rng.randrange(18)}f}" for _ in range(3000)]
    texts += "0 -0 7 1. .5 -.5 +1 1e5 -2.5e-05 -0.12345678e1 -inf".split()
    assert parse_floats(Fields.of(" ".join(texts).encode())).tolist() == list(map(float, texts))
    wrong = b"- -- : -:.1 1,5 1./ 1.: 0.1.2 0.12345678: 0.\xb1 1x1"
    assert all(map(math.isnan, parse_floats(Fields.of(wrong))))


@pytest.mark.parametrize("tokenizer", ["verbatim", "words"])
def test_the_word_unk_in_capitals_is_written_as_it_is(tokenizer, write):
    model = TextLM.train(["a <UNK> b", "a <unk> a"], 2, tokenizer=tokenizer)
    model.export("m.arpa")
    text, sentences = Path("m.arpa").read_text(), ["a <UNK> b", "a z b", "z a", "<UNK>"]
    assert "\t<UNK>\t" in text and "U+003C" not in text
    expected = approx(model.perplexities(sentences), rel=1e-7, abs=0)
    for path in "m.arpa", write("release-0.2.0.arpa", text.replace("<UNK>", "<U+003C>UNK>")):
        assert TextLM.load(path).words == ("</s>", "<unk>", "a", "<UNK>", "b")
        assert TextLM.load(path).perplexities(sentences) == expected
    assert TextLM.load("m.arpa", tokenizer="verbatim").words == ("</s>", "<unk>", "a", "b")
    with pytest.raises(ValueError, match="would share a name"):
        TextLM.train(["<UNK> <U+003C>UNK>"], 2).export("m.arpa")
    with pytest.raises(ValueError, match=r"\.zip cannot be written"):
        model.export("m.zip")


def test_arpa_is_not_text_but_text_may_quote_it(tinyllm, write):
    for text in ARPA, ARPA.replace("-1.0\t</s>\n", "-1.0\t</s>\n" * 9000):
        assert "an ARPA model, not text" in tinyllm.train_fails(write("a", text))
    tinyllm.train(write("a", f"For example:\n{ARPA}That is all.\nGoodbye.\n"))


@pytest.mark.parametrize("route", ["arpa", "version 1", "compiled", "quantized"])
def test_missing_prefixes_and_suffixes_in_every_form(route, write, course):
    source = course / "fixtures/models/compiled-arpa" if route == "version 1" else write("m", ARPA)
    model = TextLM.load(source)
    if route in ("compiled", "quantized"):
        model.compile("c", quantize=8 if route == "quantized" else None)
        model = TextLM.load("c")
    long = model.scores(list(LOG10) * 200).logprob[: len(LOG10)] / math.log(10)
    assert_allclose(long, list(LOG10.values()), rtol=1e-13)
    for sentence, expected in LOG10.items():
        state, total = model.start(), 0
        for word in *sentence.split(), "</s>":
            logp, state = model.advance(state, word)
            total += logp / math.log(10)
        assert_allclose([total, log10(model, sentence)], expected, rtol=1e-13)


def test_a_file_of_numbered_words_takes_a_tokenizer_of_ids(write):
    numbered = re.sub(r"\bb\b", "98", re.sub(r"\ba\b", "97", ARPA))
    model = TextLM.load(write("m.arpa", numbered), tokenizer="bytes")
    assert math.log10(model.prob("ba", "b")) == approx(-0.02, rel=1e-12, abs=0)
    with pytest.raises(ValueError, match="its word 'a' is no token of the tokenizer"):
        TextLM.load(write("m.arpa", ARPA), tokenizer="bytes")
