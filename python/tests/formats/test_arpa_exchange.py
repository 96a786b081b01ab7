"""ARPA files that come back to us, and those that other toolkits write."""

import gzip
import json
import math
import re
from pathlib import Path

import pytest
from pytest import approx

from tinyllm.text import Corpus, TextLM

BIGRAM = """\\data\\
ngram 1=5
ngram 2=3

\\1-grams:
-1.0\t<unk>\t0
0\t<s>\t-0.3
-0.7\t</s>\t0
-0.5\ta\t-0.2
-0.6\tb\t-0.1

\\2-grams:
-0.25\t<s> a
-0.35\ta b
-0.45\tb </s>

\\end\\
"""
A_B = -0.25 - 0.35 - 0.45
B_A = (-0.3 - 0.6) + (-0.1 - 0.5) + (-0.2 - 0.7)


def assert_same_scores(loaded, model, prose):
    texts = [*prose[12:], "THE Ferry,\u00a0left!", "cafe\u0301 \t au lait", ""]
    assert loaded.perplexities(texts) == approx(model.perplexities(texts), rel=1e-7, abs=0)


def log10_probs(path):
    model = TextLM.load(path)
    return approx([model.logprob(text) / math.log(10) for text in ("a b", "b a")], rel=1e-12, abs=0)


@pytest.fixture
def training(prose, write):
    return Corpus(write("train.txt", [*prose[:16], "café au lait"]))


@pytest.mark.parametrize("name", ["m.arpa", "m.arpa.gz"])
@pytest.mark.parametrize(
    ("tokenizer", "option"),
    [
        ("words", None),
        ("words", "lowercase"),
        ("words", "strip_punctuation"),
        ("verbatim", "lowercase"),
        ("chars", None),
        ("chars", "lowercase"),
    ],
)
def test_an_export_keeps_its_preprocessing(tokenizer, option, name, training, prose):
    model = TextLM.train(training, 3, tokenizer=tokenizer, **{option: True} if option else {})
    model.export(name)
    assert_same_scores(TextLM.load(name), model, prose)
    TextLM.load(name).compile("compiled")
    TextLM.load("compiled").export("again.arpa")
    assert_same_scores(TextLM.load("again.arpa"), model, prose)


@pytest.mark.parametrize("option", [None, "lines", "lowercase"])
def test_numbered_bytes_load_by_themselves(option, training, prose):
    model = TextLM.train(training, 3, tokenizer="bytes", **{option: True} if option else {})
    model.export("m.arpa", ids=True)
    loaded = TextLM.load("m.arpa")
    assert_same_scores(loaded, model, prose)
    if option != "lowercase":
        bpb = model.evaluate(training)["bpb"]
        assert loaded.evaluate(training)["bpb"] == approx(bpb, rel=1e-7, abs=0)


def test_numbered_ids_load_by_themselves(tinyllm, write_tokens, close):
    tinyllm.train(write_tokens("a.bin", [5, 299, 0, 5, 299, 7], 300))
    tinyllm("lm export --model m --ids --out m.arpa")
    write_tokens("b.bin", [0, 5, 299, 1, 7], 300)
    expected = tinyllm("eval --model m --data b.bin")
    assert tinyllm("eval --model m.arpa --data b.bin") == close(expected, 1e-7)


@pytest.mark.parametrize("tokenizer", ["words", "chars"])
def test_numbered_words_ask_for_their_model(tokenizer, training, prose, tinyllm, close):
    model = TextLM.train(training, 3, tokenizer=tokenizer, lowercase=True)
    model.save("m")
    model.export("m.arpa", ids=True)
    with pytest.raises(ValueError, match="tokenizer"):
        TextLM.load("m.arpa")
    assert_same_scores(TextLM.load("m.arpa", tokenizer="m"), model, prose)
    assert "--tokenizer" in tinyllm.fails("eval --model m.arpa --data train.txt")
    expected = tinyllm("eval --model m --data train.txt")
    assert tinyllm("eval --model m.arpa --tokenizer m --data train.txt") == close(expected, 1e-7)


@pytest.mark.parametrize("ids", [False, True])
def test_subwords_ask_for_their_tokenizer(ids, course, write):
    pytest.importorskip("tokenizers")
    write("t.json", (course / "fixtures/models/subwords/model.tokenizer.json").read_bytes())
    model = TextLM.train(["a b b", "B z a"], 2, tokenizer="t.json", lowercase=True)
    model.export("m.arpa", ids=ids)
    with pytest.raises(ValueError, match="tokenizer"):
        TextLM.load("m.arpa")
    texts = ["A b", "z b\na"]
    loaded = TextLM.load("m.arpa", tokenizer="t.json")
    assert loaded.perplexities(texts) == approx(model.perplexities(texts), rel=1e-7, abs=0)


@pytest.mark.parametrize("ids", [False, True])
def test_verbatim_reads_an_export_as_other_toolkits_do(ids, training, prose, write):
    TextLM.train(training, 3, lowercase=True).export("m.arpa", ids=ids)
    comments, marker, rest = Path("m.arpa").read_bytes().partition(b"\\data\\\n")
    assert re.fullmatch(rb"(#.*\n)+\n*", comments)  # all that KenLM allows before the marker
    plain = TextLM.load(write("plain.arpa", marker + rest))
    texts = [*prose, "2 3 4"]
    assert TextLM.load("m.arpa", tokenizer="verbatim").evaluate(texts) == plain.evaluate(texts)


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("form", ["iARPA", "qARPA 2 256 256"])
def test_irstlms_own_forms_are_refused(form, pack, write):
    with pytest.raises(ValueError, match="compile-lm --text=yes"):
        TextLM.load(write("m.ilm", pack(f"{form}\n\n{BIGRAM}".encode())))


@pytest.mark.parametrize("word", ["\f", "\v", "x\fy", "b\f"])
def test_fields_are_split_on_spaces_and_tabs_only(word, write):
    arpa = BIGRAM.replace("1=5", "1=6").replace("-0.5\ta", f"-0.9\t{word}\t-0.4\n-0.5\ta")
    arpa = arpa.replace("2=3", "2=5").replace("b </s>", f"b </s>\n-2\t<s> {word}\n-3\t{word} </s>")
    assert log10_probs(write("m.arpa", arpa)) == [A_B, B_A]
    assert TextLM.load("m.arpa").lm.vocab_size == 5
    TextLM.load("m.arpa").compile("compiled")
    assert log10_probs("compiled") == [A_B, B_A]


def test_of_an_end_marker_and_its_copy_from_the_start_marker_the_first_counts(write):
    for before, end in ("-0.7\t</s>", 0), ("-0.6\tb", -0.7):
        arpa = BIGRAM.replace("1=5", "1=6").replace(before, f"0\t</s>\t-0.3\n{before}")
        assert TextLM.load(write("m.arpa", arpa)).prob("", "</s>", bos=False) == 10.0**end


@pytest.mark.parametrize(
    ("counts", "entry", "gram", "lines"),
    [
        (("1=5", "1=6"), "-0.8\t</s>\t0", "</s>", {"8", "11"}),
        (("2=3", "2=4"), "-0.8\t<s> a", "<s> a", {"13", "16"}),
    ],
)
def test_any_other_repeat_names_the_gram_and_its_lines(counts, entry, gram, lines, write):
    arpa = BIGRAM.replace(*counts).split("\n")
    arpa.insert(max(map(int, lines)) - 1, entry)
    with pytest.raises(ValueError, match=gram) as error:
        TextLM.load(write("m.arpa", arpa))
    assert lines <= set(re.findall(r"\d+", str(error.value)))


@pytest.mark.parametrize("empty", ["ngram 3=0\n", "ngram 3=0\nngram 4=0\n"])
def test_an_empty_order_needs_no_section(empty, write):
    assert log10_probs(write("m.arpa", BIGRAM.replace("2=3\n", f"2=3\n{empty}"))) == [A_B, B_A]


def test_a_backoff_may_be_as_large_as_pocketsphinx_writes_it(write):
    arpa = BIGRAM.replace("\ta\t-0.2", "\ta\t99.999")
    assert log10_probs(write("m.arpa", arpa)) == [A_B, B_A + 0.2 + 99.999]


@pytest.mark.parametrize("name", ["chars", "words"])
def test_naming_the_tokenizer_changes_no_score_and_a_wrong_one_is_refused(name, prose):
    model = TextLM.train(prose[:20], 3, tokenizer=name, lowercase=True)
    model.export("m.arpa")
    assert_same_scores(TextLM.load("m.arpa", tokenizer=name), model, prose)
    with pytest.raises(ValueError, match=f"made with the tokenizer {name}, not bytes"):
        TextLM.load("m.arpa", tokenizer="bytes")
    model.export("ids.arpa", ids=True)
    with pytest.raises(ValueError, match="the model's directory"):
        TextLM.load("ids.arpa", tokenizer=name)


def test_an_export_without_the_comment_takes_its_tokenizer_by_name(prose, write):
    model = TextLM.train(prose[:20], 3, tokenizer="chars")
    model.export("m.arpa")
    write("bare.arpa", Path("m.arpa").read_text().partition("\n")[2])
    assert_same_scores(TextLM.load("bare.arpa", tokenizer="chars"), model, prose)


def test_the_two_spellings_of_unk_are_one_word(write, chunking):
    """As in KenLM, the later of their unigrams counts, and the earlier of two longer grams."""
    arpa = BIGRAM.replace("1=5", "1=6").replace("-0.6\tb", "-1.5\t<UNK>\t-0.4\n-0.6\tb")
    more = "-0.9\ta <UNK>\n-0.35\ta b\n-0.8\ta <unk>\n-0.15\t<UNK> b"
    model = TextLM.load(write("m.arpa", arpa.replace("2=3", "2=6").replace("-0.35\ta b", more)))
    assert model.words == ("</s>", "<unk>", "a", "b")
    for word in "z", "<unk>", "<UNK>":
        found = [model.logprob(text) / math.log(10) for text in (word, f"a {word} b")]
        expected = [(-0.3 - 1.5) + (-0.4 - 0.7), -0.25 - 0.9 - 0.15 - 0.45]
        assert found == approx(expected, rel=1e-12, abs=0)


def test_numbered_words_may_spell_unk_in_capitals(write):
    arpa = re.sub(r"\bb\b", "98", re.sub(r"\ba\b", "97", BIGRAM)).replace("<unk>", "<UNK>")
    model = TextLM.load(write("m.arpa", arpa), tokenizer="bytes")
    assert math.log10(model.prob("a", "b")) == approx(-0.35, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("how", "markers"),
    [({}, {"0": "</s>", "1": "<unk>"}), ({"tokenizer": "bytes", "lines": True}, {"10": "</s>"})],
)
def test_numbered_tokens_end_with_the_end_marker(how, markers, prose, listed, write):
    model = TextLM.train(prose[:16], 3, **how)
    model.save("m")
    numbers = set(map(str, range(model.lm.vocab_size))) - set(markers)
    unigrams = {gram[0] for gram in listed(model, ids=True) if len(gram) == 1}
    assert unigrams == {"<s>", "</s>", "<unk>", *numbers}
    assert_same_scores(TextLM.load("listed.arpa", tokenizer="m"), model, prose)

    # Release 0.2.0 numbered every token, and listed the markers besides.
    old = Path("listed.arpa").read_text()
    for number, marker in markers.items():
        old = old.replace(marker, number)
        old = old.replace("\n\n\\2-grams", f"\n-99\t{marker}\t0\n\n\\2-grams")
    old = old.replace(f"ngram 1={len(unigrams)}", f"ngram 1={len(unigrams) + len(markers)}")
    assert_same_scores(TextLM.load(write("old.arpa", old), tokenizer="m"), model, prose)

    assert len(listed(model.pruned(max_grams=400), ids=True)) == 400


@pytest.mark.parametrize("ids", [False, True])
def test_one_token_may_be_both_the_end_and_the_unknown(ids, write, babble, listed):
    pytest.importorskip("tokenizers")
    vocab = {name: token for token, name in enumerate(["<eos>", *"abcdefghijkl"])}
    fields = {
        "model": {"type": "WordLevel", "vocab": vocab, "unk_token": "<eos>"},
        "pre_tokenizer": {"type": "WhitespaceSplit"},
    }
    lines = babble(0, 50)
    model = TextLM.train(lines, 3, tokenizer=write("t.json", json.dumps(fields)), eos="<eos>")
    assert len(listed(model.pruned(max_grams=40), ids=ids)) == 40
    model.export("m.arpa", ids=ids)
    found = TextLM.load("m.arpa", tokenizer="t.json").perplexities(lines)
    assert found == approx(model.perplexities(lines), rel=1e-7, abs=0)
