"""KenLM gives our probing files the scores and states that it gives `build_binary`'s."""

import random
import re
from pathlib import Path

import kenlm
import numpy as np
import pytest
import sentencepiece
from pytest import approx

from tinyllm.text import TextLM


def without_some_suffixes(train):
    """As SRILM may prune: a third of the grams that begin no longer one go, whatever they end."""
    TextLM.train(train, 5, tokenizer="verbatim").export("p.arpa")
    _, *sections, end = Path("p.arpa").read_text("utf-8").split("\n\n")
    rng, histories, kept = random.Random(0), set(), []
    for k, section in reversed(list(enumerate(sections, 1))):
        heading, *lines = section.split("\n")
        grams = {line.split("\t")[1]: line for line in lines}
        stay = [gram for gram in grams if k == 1 or gram in histories or rng.random() > 1 / 3]
        histories = {gram.rpartition(" ")[0] for gram in stay}
        kept.insert(0, [heading, *map(grams.get, stay)])
    header = ["\\data\\", *(f"ngram {k}={len(x) - 1}" for k, x in enumerate(kept, 1))]
    Path("p.arpa").write_text("\n\n".join(map("\n".join, [header, *kept, [end]])), "utf-8")
    return TextLM.load("p.arpa")


def made(kind, train):
    if kind.isdigit():
        return TextLM.train(train, int(kind), tokenizer="verbatim")
    if "no suffixes" in kind:
        model = without_some_suffixes(train)
        assert not model.tables.trie.has_suffixes
    else:
        model = TextLM.train(train, 4, tokenizer="verbatim", min_count=2)
    if "quantized" in kind:
        model.compile("q", quantize=8)
        return TextLM.load("q")
    if kind == "mixed":
        return TextLM.mix(
            [model, TextLM.train(train[::9], 3, tokenizer="verbatim")], weights=[2, 1]
        )
    how = {"by count": {"thresholds": [0, 1, 2]}, "by entropy": {"entropy": 1e-5}}
    return model.pruned(**how[kind]) if kind in how else model


def word_by_word(path, lines):
    """Each word's log10 p and matched order, and which earlier word left the same state."""
    model, first_with, found = kenlm.Model(path), {}, []
    for line in lines:
        model.BeginSentenceWrite(state := kenlm.State())
        for word in *line.split(), "</s>":
            score = model.BaseFullScore(state, word, state := kenlm.State())
            same = first_with.setdefault(state, len(found))
            found.append([score.log_prob, score.ngram_length, score.oov, same])
    return np.array(found)


@pytest.mark.parametrize(
    "kind", [*"123456", "by count", "by entropy", "mixed", "no suffixes", "no suffixes, quantized"]
)
def test_kenlm_scores_both_alike(kind, train, held_out, kenlm_program):
    model, lines = made(kind, train), [*held_out, *train[::5]]
    model.export("m.arpa"), model.export("ours.bin")
    kenlm_program("build_binary m.arpa theirs.bin")
    ours, theirs = (
        re.findall(r"=\d+ \d (\S+)\t", kenlm_program(f"query -v word {name}", "\n".join(lines)))
        for name in ("ours.bin", "theirs.bin")
    )
    assert len(ours) > 3000
    assert np.array(ours, float) == approx(np.array(theirs, float), abs=1e-5)
    assert word_by_word("ours.bin", lines) == approx(word_by_word("theirs.bin", lines), abs=1e-5)


@pytest.mark.parametrize("how", ["", "--whole-files"])
def test_flags_are_given_only_if_they_keep_the_scores_of_subwords(how, train, tinyllm):
    sentencepiece.SentencePieceTrainer.train(
        input="train.txt", model_prefix="sp", vocab_size=300, minloglevel=2
    )
    command = f"lm train ngram --n 3 --tokenizer sp.model {how} --train train.txt --out"
    flags = tinyllm(f"{command} m.bin")["open_with"]
    assert flags == (None if how else "--tokenizer sp.model")
    if flags:
        tinyllm(f"{command} m")
        expected = tinyllm("eval --model m --data train.txt")["ppl"]
        assert tinyllm(f"eval --model m.bin {flags} --data train.txt")["ppl"] == approx(
            expected, rel=1e-6, abs=0
        )
