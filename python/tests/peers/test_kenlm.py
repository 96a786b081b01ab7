import math
import subprocess
from pathlib import Path

import kenlm
import pytest
from pytest import approx

from tinyllm.text import TextLM


def assert_scores_match(ours, theirs, lines):
    for line in lines:
        for bos, eos in (True, True), (False, True), (True, False), (False, False):
            # Summed here, because `score` adds in float32.
            expected = sum(log10 for log10, _, _ in theirs.full_scores(line, bos, eos))
            assert ours.logprob(line, bos, eos) / math.log(10) == approx(expected, rel=1e-6, abs=0)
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
