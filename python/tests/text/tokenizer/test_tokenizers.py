import random
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tinyllm.arrays import lexicon
from tinyllm.files import inputs
from tinyllm.text import Corpus, TextLM, vocabulary
from tinyllm.text.corpus import stream
from tinyllm.text.tokenizer.base import Options
from tinyllm.text.training import new_tokenizer, train_to_directory


def spelled(name, texts, **options):
    """The tokens that training sees, with | for <s>."""
    tokenizer = new_tokenizer(name, Options(**options))
    symbols = np.concatenate(
        [part.symbols for part in stream(texts, tokenizer, learn=True)]
    ).tolist()
    return [[*tokenizer.names(), "|"][symbol] for symbol in symbols]


UNSPACED = {
    "Chinese": ["今天 天气 很 好 。", "我们 一起 去 公园 散步 。"],
    "Japanese": ["今日 は 天気 が いい です 。", "コンピューター で 日本語 を 勉強 し ます 。"],
    "Thai": ["วันนี้ อากาศ ดี มาก เลย", "พวกเรา ไป เดินเล่น ที่ สวนสาธารณะ กัน"],
}


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("words", "a\u2003e\u0301\n\nb\rc", "|,a,é,</s>,|,|,b,</s>,|,c,</s>"),
        ("verbatim", "a\xa0e\u0301\n\nb\rc", "|,a\xa0e\u0301,</s>,|,</s>,|,b,c,</s>"),
        ("chars", "e\u0301 b\r\n\n😀", "|,é, ,b,</s>,|,</s>,|,😀,</s>"),
        ("words", "\ufeffa\n\ufeffb", "|,a,</s>,|,b,</s>"),
        ("verbatim", "\ufeffa", "|,\ufeffa,</s>"),
        ("words", "a <unk> b", "|,a,<unk>,b,</s>"),
        ("words", "<s> <s> a </s> b </s> </s>", "|,a,<unk>,b,</s>"),
        ("verbatim", "<s>\t<s> <s>a b</s> </s>  </s> ", "|,<s>a,b</s>,</s>"),
        ("verbatim", "<s> <s> </s> </s>\n</s> </s>\n<s>\n<s> a", "|,</s>,|,</s>,|,</s>,|,a,</s>"),
        ("words", "</s> a <s>\n<s>a b</s>", "|,<unk>,a,<unk>,</s>,|,<s>a,b</s>,</s>"),
        ("verbatim", "<s> </s>\n<s> a </s>\r", "|,</s>,|,a,</s>"),
        ("words", "half \ud83d pair", "|,half,?,pair,</s>"),
        ("bytes", "a\né", "|,a,\n,\\xc3,\\xa9"),
    ],
)
def test_tokens(name, text, expected, chunking):
    assert ",".join(spelled(name, [text])) == expected


def test_options(chunking):
    both = {"lowercase": True, "strip_punctuation": True}
    assert spelled("words", ["<S> Don't — «GO» 1+1 </s>"], **both) == "| dont go 1+1 </s>".split()
    assert spelled("chars", ["É!"], **both) == ["|", "é", "</s>"]
    assert spelled("bytes", [b"A!"], **both) == ["|", "a"]
    assert "".join(spelled("bytes", ["a\r\n\nb", "c\n"], lines=True)) == "|a\n|\n|b\n|c\n"


def test_line_ends_in_files(write, chunking):
    assert spelled("verbatim", Corpus(write("a", "a\rb\r\n"))) == "| a b </s>".split()
    assert spelled("verbatim", Corpus(write("a", "a\rb\r"))) == "| a </s> | b </s>".split()
    assert "".join(spelled("bytes", Corpus(write("a", "a\n\nb"), "a"), lines=True)) == (
        "|a\n|\n|b\n" * 2
    )


def test_only_verbatim_keeps_the_byte_order_mark_of_a_later_line(write, chunking):
    joined = Corpus(write("a", "\ufeffa\n" * 30))
    assert "".join(spelled("chars", joined)) == "|a</s>" * 30
    assert "".join(spelled("verbatim", joined)) == "|a</s>" + "|\ufeffa</s>" * 29


def test_every_unicode_space_splits_words():
    spaces = [c for c in map(chr, range(sys.maxunicode + 1)) if c.isspace() and c not in "\r\n"]
    for space in spaces:
        assert spelled("words", [f"a{space}b"]) == ["|", "a", "b", "</s>"]


@pytest.mark.parametrize("seed", range(10))
def test_long_lines_are_cut_without_changing_a_token(seed, chunking):
    rng = random.Random(seed)
    parts = ["a", "bb", "w" * 30, "<s>", "</s>", " ", "\t"]
    lines = [" ".join(rng.choices(parts, k=rng.choice([0, 1, 40]))) for _ in range(5)]
    expected = []
    for line in map(str.split, lines):
        while line[:1] == ["<s>"]:
            del line[0]
        while line[-1:] == ["</s>"]:
            del line[-1]
        expected += ["|", *("<unk>" if "<" in word else word for word in line), "</s>"]
    assert spelled("verbatim", lines) == expected
    assert "".join(spelled("chars", lines)) == "".join(f"|{line}</s>" for line in lines)


@pytest.mark.parametrize("name", ["words", "verbatim"])
@pytest.mark.parametrize("padding", [2, 30])
def test_nltks_padding_changes_nothing(name, padding, write, chunking):
    lines = ["a b", *(f"{'c' * size} b a" for size in range(1, 50))]
    padded = ["<s> " * padding + line + " </s>" * padding for line in lines]
    expected = [token for line in lines for token in ["|", *line.split(), "</s>"]]
    assert spelled(name, padded) == spelled(name, Corpus(write("a", padded))) == expected
    assert spelled(name, [line.upper() for line in padded], lowercase=True) == expected
    model = TextLM.train(lines, 3, tokenizer=name)
    assert model.evaluate(padded) == model.evaluate(lines)
    assert model.perplexity(padded[0]) == model.perplexity("a b")
    assert model.logprob(padded[0], bos=False, eos=False) == model.logprob("a b")
    assert model.prob("<s> " * padding + "a", "b") == model.prob("a", "b")
    long = "b a " * 100 + "</s> " * padding
    assert model.tokenizer.context_end(long, 2)[-2:] == [*model.ids("a"), model.tokenizer.eos]


def test_a_long_run_of_end_markers_takes_time_in_proportion():
    """Looking for the line's end from each of these would take many minutes."""
    model = TextLM.train(["a"], 1, tokenizer="verbatim")
    assert len(model.tokenizer.context("</s> " * 200_000 + "a")) == 200_001


def test_a_long_line_is_never_held_whole(write):
    for name, line, most in (
        ("words", "word " * 700_000, 220_000),
        ("chars", "ACGT" * 600_000, 1.1e6),
    ):
        parts = stream(Corpus(write("a", line)), new_tokenizer(name, Options()))
        assert max(len(part.symbols) for part in parts) < most


def test_form_feeds_split_words_in_texts_of_any_length(chunking):
    assert spelled("verbatim", ["a\fb\vc"]) == "| a b c </s>".split()


def test_cutting_characters_keeps_accents_and_sigmas(chunking):
    text = "e\u0301aΣb字" * 30
    assert "".join(spelled("chars", [text], lowercase=True)) == "|" + "éaσb字" * 30 + "</s>"


@pytest.mark.parametrize("colliding", [False, True])
@pytest.mark.parametrize("size", [1, 7, 8, 9, 16, 17, 24, 25, 32, 33, 300])
def test_the_lexicon_answers_as_the_dict_does(size, colliding, monkeypatch):
    if colliding:
        monkeypatch.setattr(lexicon, "_ODD", 0)
    rng, stem = random.Random(0), b"x" * size
    near = [stem[:i] + b"y" + stem[i + 1 :] for i in range(size)]
    pool = [stem, stem + b"\0", stem + b"x", b"\x08\x0e\x1f!\xff\v\f", *near]
    id_of = {word: 7 + i for i, word in enumerate(pool[::2])}
    gaps = b" ", b"\t", b"\n", b"\r\n"
    data = stem + b"".join(rng.choice(gaps) + rng.choice(pool) for _ in range(1000))
    split = lexicon.Lexicon(id_of).split(lexicon.Fields.of(data))
    ids = split.ids(id_of.get(word, 1) for word in split.words)
    assert ids.tolist() == [id_of.get(word, 1) for word in re.split(rb"[ \t\r\n]+", data)]
    assert (stem in split.words) == (size > 32)


def test_the_lexicon_keeps_up_with_training(monkeypatch):
    asked, learn = [], vocabulary.Words.learn
    monkeypatch.setattr(inputs, "CHUNK", 10_000)
    monkeypatch.setattr(
        vocabulary.Words,
        "learn",
        lambda self, split: (asked.append(split.words), learn(self, split))[1],
    )
    TextLM.train(["to be or not to be\n" * 9000], 1)
    assert len(asked[0]) > 1000 > len(asked[-2])


def test_ids_follow_first_appearance(chunking):
    model = TextLM.train(["c a c", "b a d"], 1)
    assert model.tokenizer.names() == ["</s>", "<unk>", "c", "a", "b", "d"]
    assert TextLM.train(["cac", "b"], 1, tokenizer="chars").tokenizer.names()[2:] == list("cab")
    model.perplexity("new words")
    assert model.tokenizer.vocab_size == 6


def test_a_stored_vocabulary_goes_on_learning():
    grown = vocabulary.Verbatim(words=[b"a"])
    list(stream(["c a b"], grown, learn=True))
    assert (grown.context("a b c"), grown.words()) == ([2, 4, 3], [b"a", b"c", b"b"])
    with pytest.raises(ValueError, match="repeated"):
        vocabulary.Verbatim(words=[b"a", b"a"])


def test_the_vocabulary_has_a_limit(monkeypatch):
    monkeypatch.setattr(vocabulary, "MAX_VOCAB_SIZE", 4)
    TextLM.train(["a b"], 1)
    with pytest.raises(ValueError, match="more than 4 distinct"):
        TextLM.train(["a b c"], 1)


@pytest.mark.parametrize(
    ("module", "arguments", "line"),
    [
        ("tokenizers", "a --tokenizer t.json", "tokenizers"),
        ("sentencepiece", "a --tokenizer t.model", "sentencepiece"),
        ("distributed", "a --scheduler 127.0.0.1:1", '"dask[distributed]"'),
        ("pyarrow.parquet", "a.parquet", "pyarrow"),
    ],
)
def test_a_missing_extra_is_named(module, arguments, line, monkeypatch, tinyllm, write):
    write("t.json", '{"model": {"vocab": {"a": 0}}}'), write("t.model", b"\n\x03\n\x01a")
    write(arguments.split()[0], "a")
    monkeypatch.setitem(sys.modules, module, None)
    assert tinyllm.train_fails(arguments).endswith(f": pip install {line}\n")


@pytest.mark.parametrize("language", UNSPACED)
def test_words_refuses_text_without_spaces(language, prose, write):
    segmented = UNSPACED[language]
    plain = [line.replace(" ", "") for line in segmented]
    with pytest.raises(ValueError, match=r'no spaces.*"chars".*"bytes"'):
        TextLM.train(plain, 2)
    with ThreadPoolExecutor(1) as workers, pytest.raises(ValueError, match="no spaces"):
        corpus, words = Corpus(write("t.txt", plain)), new_tokenizer("words", Options())
        train_to_directory(corpus, "never", 2, words, executor=workers)
    assert len(TextLM.train(segmented, 2).ids(segmented[0])) == len(segmented[0].split())
    assert plain[0] in TextLM.train(plain, 2, tokenizer="verbatim")
    assert plain[0] in TextLM.train([*plain, *prose], 2)
