"""The tokenizer `letters`."""

import random

import pytest

from tinyllm import kenlm
from tinyllm.text import Corpus, TextLM
from tinyllm.text.tokenizer.letters import letters_of, plain_form


def tokens(text):
    model = TextLM.train([text], 1, tokenizer="letters")
    return [model.words[token] for token in model.ids(text)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("> Don't pay $8$, BOB_2!", "dont pay 8 bob2"),
        ("Don\u2019t don\u00b4t co\u00adop\u200b x\u2122 \u2764\ufe0f", "dont dont coop x"),
        ("\ufb01ne \uff21\uff22 x\u00b2 \u00bd Stra\u00dfe", "fine ab x2 12 strasse"),
        ("E\u0301 \u00c9 \u039f\u03a3 \u03bf\u03c2", "\u00e9 \u00e9 \u03bf\u03c3 \u03bf\u03c3"),
        ("«Ёлка» — ЭТО", "ёлка это"),
        ("हिन्दी में। \u0958", "हिन्दी में \u0915\u093c"),
        ("我有8个apple。", "我 有 8 个 apple"),
        ("ｶﾞｽ か\u3099す 人々", "ガ ス が す 人 々"),
        ("น้ำ 한국어 말", "น ้ \u0e4d า 한국어 말"),
        ("<s> <s> A b </s>", "a b"),
        ("é <unk> B, <s> c<s>", "é <unk> b <unk> cs"),
        ("a\u00a0b\ud800", "a b"),
    ],
)
def test_by_hand(text, expected):
    assert tokens(text) == expected.split()


@pytest.mark.parametrize("seed", range(20))
def test_preparing_twice_or_in_stretches_changes_nothing(seed):
    rng = random.Random(seed)
    alphabet = "aB3_$ \n\0éÉßЖ我ｱー\ufdfa😀\u2026"
    words = ["".join(rng.choices(alphabet, k=rng.randint(1, 9))) for _ in range(30)]
    text = " ".join(words)
    assert letters_of(text) == " ".join(map(letters_of, words)) == "".join(map(plain_form, text))
    assert letters_of(letters_of(text)).split() == letters_of(text).split()


def test_a_long_line_without_spaces_is_cut_safely(chunking, write):
    text = "".join(random.Random(0).choices(["我", "们", "ab", "，", " "], k=400))
    model = TextLM.train(Corpus(write("t.txt", text)), 2, tokenizer="letters")
    spaced = text.replace("，", "").replace("我", " 我 ").replace("们", " 们 ")
    assert model.most_common(2, None) == TextLM.train([spaced], 2).most_common(2, None)


def test_it_serves_a_model(tinyllm, write):
    tinyllm.train(write("t.txt", ["The cat, sat.", "我的 CAT"]) + " --tokenizer letters", n=2)
    plain = TextLM.train(["the cat sat", "我 的 cat"], 2)
    TextLM.load("m").export("m.arpa")
    for model in TextLM.load("m"), TextLM.load("m.arpa"):
        assert model.logprob("THE Cat!") == pytest.approx(plain.logprob("the cat"), abs=1e-7)
        assert model.prob("我", "的") == pytest.approx(plain.prob("我", "的"), abs=1e-7)
    assert kenlm.Model("m").score("我的 Cat!") == kenlm.Model("m").score("我 的 cat")
    listed = TextLM.train(["A b"], 1, tokenizer="letters", vocab=["a", "<eps>", "#1"])
    assert listed.words == ("</s>", "<unk>", "a")


def test_a_chinese_character_is_completed():
    model = TextLM.train(["我们好"], 2, tokenizer="letters")
    assert [word for word, _ in model.predict(starts_with="我")] == ["我"]
