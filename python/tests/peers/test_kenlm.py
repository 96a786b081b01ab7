import math
import re
import subprocess
from pathlib import Path

import kenlm
import numpy as np
import pytest
from pytest import approx

from tinyllm.text import TextLM


def typed(model, line):
    """The line with its unknown words typed as <unk>, which is then scored as in KenLM."""
    return " ".join(word if word in model else "<unk>" for word in line.split())


def assert_scores_match(ours, theirs, lines):
    for line in lines:
        for bos, eos in (True, True), (False, True), (True, False), (False, False):
            # Summed here, because `score` adds in float32.
            expected = sum(log10 for log10, _, _ in theirs.full_scores(line, bos, eos))
            assert ours.logprob(typed(ours, line), bos, eos) / math.log(10) == approx(
                expected, rel=1e-6, abs=0
            )
    scored = [entry for line in lines for entry in theirs.full_scores(line)]
    known = [log10 for log10, _, unknown in scored if not unknown]
    result = ours.evaluate(lines)
    assert (result["tokens"], result["oov"]) == (len(scored), len(scored) - len(known))
    assert result["ppl_known"] == approx(10 ** -(sum(known) / len(known)), rel=1e-6, abs=0)


@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 6])
def test_kenlm_scores_our_exports_as_we_do(n, train, held_out):
    model = TextLM.train(train, n, tokenizer="verbatim")
    model.export(path := "m.arpa.gz" if n % 2 else "m.arpa")
    assert_scores_match(model, kenlm.Model(path), held_out)


def test_kenlm_loads_characters_and_ids(train):
    model = TextLM.train(train, 4, tokenizer="chars")
    model.export("chars.arpa")
    expected = kenlm.Model("chars.arpa").score("i f <U+0020> x")
    assert model.logprob("if x") / math.log(10) == approx(expected, rel=1e-6, abs=0)
    model = TextLM.train(train, 4, tokenizer="bytes")
    model.export("bytes.arpa", ids=True)
    expected = kenlm.Model("bytes.arpa").score("105 102 255", eos=False)
    assert model.logprob(b"if\xff") / math.log(10) == approx(expected, rel=1e-6, abs=0)


def test_a_file_pruned_by_irstlm(train, held_out):
    Path("marked.txt").write_text("".join(f"<s> {line} </s>\n" for line in train), "utf-8")
    for command in (
        "tlm -tr=marked.txt -n=4 -lm=wb -ps=no -o=whole.arpa",
        "prune-lm --threshold=1e-5 whole.arpa pruned.arpa",
    ):
        subprocess.run(["irstlm", *command.split()], check=True, capture_output=True)
    assert Path("pruned.arpa").stat().st_size < Path("whole.arpa").stat().st_size
    grams = {
        line.split("\t")[1]
        for line in Path("pruned.arpa").read_text("utf-8").split("\n")
        if "\t" in line
    }
    assert any(gram.split(" ", 1)[-1] not in grams for gram in grams), "no suffix was pruned"
    for path in "whole.arpa", "pruned.arpa":
        assert_scores_match(TextLM.load(path), kenlm.Model(path), held_out)


@pytest.mark.parametrize("n", [3, 5])
def test_kenlm_loads_mixed_tuned_and_hard_pruned_models(n, train, held_out):
    model = TextLM.train(train, n, tokenizer="verbatim", min_count=2)
    mixed = TextLM.mix(
        [model, TextLM.train(held_out[::2], 2, tokenizer="verbatim")], tune=held_out[1::2]
    )
    unigrams = mixed.lm.vocab_size + 1
    results = [mixed, model.tuned(held_out)]
    results += [x.pruned(max_grams=unigrams + room) for x in results for room in (0, 30, 3000)]
    for result in results:
        result.export("m.arpa")
        assert_scores_match(result, kenlm.Model("m.arpa"), held_out[::5])


def test_irstlm_finds_our_linear_weights(train, held_out):
    words = " ".join(train + held_out).split()  # one vocabulary, since it treats others its own way
    halves = [
        TextLM.train(lines, 3, tokenizer="verbatim", vocab=words)
        for lines in (train[:1500], train[1500:])
    ]
    for name, model in zip("ab", halves):
        model.export("unsorted.arpa")
        subprocess.run(
            ["irstlm", "sort-lm.pl", "-ilm", "unsorted.arpa", "-olm", f"{name}.arpa"],
            check=True,
            capture_output=True,
        )
    dev = [line for line in held_out if line.strip()]
    Path("dev.txt").write_text("".join(f"<s> {line} </s>\n" for line in dev), "utf-8")
    Path("list").write_text("LMINTERPOLATION 2\n0.5 a.arpa\n0.5 b.arpa\n")
    for _ in range(100):  # it stops once a step moves no weight by 0.01, so start it again
        learn = "interpolate-lm list list --learn=dev.txt"
        subprocess.run(["irstlm", *learn.split()], check=True, capture_output=True)
    theirs = [float(line.split()[0]) for line in Path("list").read_text().splitlines()[1:]]
    assert TextLM.mix(halves, tune=dev).mixture.weights == approx(theirs, abs=1e-4)


@pytest.mark.parametrize(
    "how",
    [{"tokenizer": "verbatim"}, {"tokenizer": "chars"}, {"tokenizer": "bytes", "lines": True}],
)
def test_query_ends_a_line_of_ids_with_the_models_end_token(how, train, held_out, kenlm_program):
    model = TextLM.train(train, 3, **how)
    model.export("m.arpa", ids=True)
    end = ord("\n") if "lines" in how else 0
    numbered = "".join(" ".join(map(str, model.ids(line))) + "\n" for line in held_out)
    output = kenlm_program("query -v word m.arpa", numbered)
    expected = list(map(float, re.findall(r"=\d+ \d (\S+)\t", output)))
    nll = np.concatenate(model.lm.nll_batch([*model.ids(line), end] for line in held_out))
    assert nll / -math.log(10) == approx(expected, abs=1e-5)
