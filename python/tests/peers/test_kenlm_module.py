"""`tinyllm.kenlm` beside the real module, by itself and under pyctcdecode."""

import re
import string
import sys
from itertools import product
from unittest import mock

import kenlm
import numpy as np
import pytest
from pytest import approx

import tinyllm.kenlm
from tinyllm.text import TextLM


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_it_has_every_name():
    assert public(kenlm) - {"os"} <= public(tinyllm.kenlm)
    for name in "Config", "FullScoreReturn", "LoadMethod", "ARPALoadComplain", "State":
        assert public(getattr(kenlm, name)) <= public(getattr(tinyllm.kenlm, name))
    for name in "LoadMethod", "ARPALoadComplain":
        ours, theirs = getattr(tinyllm.kenlm, name), getattr(kenlm, name)
        assert all(getattr(ours, x) == getattr(theirs, x) for x in public(theirs))


@pytest.mark.parametrize("kind", ["", "probing", "-q 8 -b 8 trie"])
def test_it_has_the_same_numbers(kind, train, held_out, kenlm_program):
    kenlm_program("lmplz -o 4 -S 50M --text train.txt --arpa m")
    if kind:
        kenlm_program(f"build_binary -S 50M {kind} m m.bin")
    ours, theirs = (module.Model("m.bin" if kind else "m") for module in (tinyllm.kenlm, kenlm))
    assert public(theirs) <= public(ours)
    assert (ours.order, ours.path, repr(ours)) == (theirs.order, theirs.path, repr(theirs))
    lines = [*held_out[:150], "<s> the </s> <s> of <unk>", "the\nof\x0bthe\xa0of", b"the \xff"]
    for line, bos, eos in product(lines, [True, False], [True, False]):
        expected = [approx(entry, abs=1e-5) for entry in theirs.full_scores(line, bos, eos)]
        assert list(ours.full_scores(line, bos, eos)) == expected
        assert ours.score(line, bos, eos) == approx(theirs.score(line, bos, eos), rel=1e-6, abs=0)
        assert ours.perplexity(line) == approx(theirs.perplexity(line), rel=1e-5, abs=0)

    def walk(module, model):
        state, seen = module.State(), {}
        model.BeginSentenceWrite(state)
        for word in " </s> ".join(held_out).split():
            found = model.BaseFullScore(state, word, state := module.State())
            yield (
                found.log_prob,
                found.ngram_length,
                found.oov,
                word in model,
                seen.setdefault(state, len(seen)),
            )

    assert list(walk(tinyllm.kenlm, ours)) == [approx(x, abs=1e-5) for x in walk(kenlm, theirs)]


LABELS = [" ", *string.ascii_lowercase, ""]  # the last is CTC's blank


def spoken(lines):
    found = (re.findall(r"[a-z]+", line.lower())[:12] for line in lines)
    return [" ".join(words) for words in found if len(words) > 3]


def noisy_logits(text, rng):
    """Each letter and then a blank, with about one letter in twenty misheard."""
    logits = rng.normal(0, 1.5, (2 * len(text), len(LABELS)))
    logits[::2][np.arange(len(text)), list(map(LABELS.index, text))] += 6.5
    logits[1::2, -1] += 12
    return logits


@pytest.mark.parametrize("path", ["m.arpa", "m.bin"])
def test_pyctcdecode_gives_the_same_transcripts(path, train, held_out, kenlm_program):
    TextLM.train(spoken(train), 3, tokenizer="verbatim").export("m.arpa")
    kenlm_program("build_binary m.arpa m.bin")
    said, rng = spoken(held_out)[:25], np.random.default_rng(0)
    heard, words = [noisy_logits(text, rng) for text in said], TextLM.load("m.arpa").words[2:]

    def transcripts(module, model):
        with mock.patch.dict(sys.modules, kenlm=module):  # which undoes the import afterwards
            from pyctcdecode import build_ctcdecoder
        return list(map(build_ctcdecoder(LABELS, model, words).decode, heard))

    ours = transcripts(tinyllm.kenlm, path)
    assert ours == transcripts(kenlm, path)
    right = [sum(a == b for a, b in zip(found, said)) for found in (ours, transcripts(kenlm, None))]
    assert right[0] > right[1]


@pytest.mark.parametrize("kind", ["", "probing", "trie"])
def test_a_log_probability_too_low_for_a_float(kind, kenlm_program, write):
    unigrams = ["-1\t<unk>", "-999\t<s>\t-0.5", "-1\t</s>", "-999\ta\t-0.25", "-1\tb\t-999"]
    header = ["\\data\\", "ngram 1=5", "ngram 2=1", "", "\\1-grams:"]
    path = write("m.arpa", [*header, *unigrams, "", "\\2-grams:", "-1\ta b", "", "\\end\\"])
    if kind:
        kenlm_program(f"build_binary {kind} m.arpa {(path := 'm.bin')}")
    ours, theirs = tinyllm.kenlm.Model(path), kenlm.Model(path)
    for line in "a", "b a b", "<s> b":
        assert list(ours.full_scores(line)) == [
            approx(x, abs=1e-9) for x in theirs.full_scores(line)
        ]
        assert ours.score(line) == approx(theirs.score(line), abs=1e-9)
    assert ours.BaseScore(tinyllm.kenlm.State(), "a", tinyllm.kenlm.State()) == -999
