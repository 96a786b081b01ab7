"""Every kind of file that `build_binary` makes, against `query`."""

import math
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from tinyllm.text import TextLM

KINDS = ["probing", "-p 1.1 probing", "trie", "-q 8 -b 7 trie", "-a 22 trie", "-q 4 -b 9 -a 3 trie"]


def without_unk(path):
    text = re.sub(r"\n\S+\t<unk>\t\S+", "", Path(path).read_text("utf-8"))
    Path(path).write_text(re.sub(r"(?<=ngram 1=)\d+", lambda n: str(int(n[0]) - 1), text), "utf-8")


@pytest.fixture(params=["1", "2", "5", "lmplz --prune", "no <unk>", "counted <unk>", "no suffixes"])
def arpa(request, train, kenlm_program):
    if request.param == "lmplz --prune":
        kenlm_program("lmplz -o 4 -S 50M --prune 0 1 2 --text train.txt --arpa m.arpa")
    elif request.param == "no suffixes":
        Path("marked.txt").write_text("".join(f"<s> {line} </s>\n" for line in train), "utf-8")
        for command in "tlm -tr=marked.txt -n=4 -lm=wb -o=w.arpa", "prune-lm -t=1e-5 w.arpa m.arpa":
            subprocess.run(["irstlm", *command.split()], check=True, capture_output=True)
    else:
        n = int(request.param) if request.param.isdigit() else 3
        least = 1 + ("counted" in request.param)
        TextLM.train(train, n, tokenizer="verbatim", min_count=least).export("m.arpa")
    if request.param == "no <unk>":
        without_unk("m.arpa")


@pytest.mark.parametrize("kind", KINDS)
def test_scores_equal_those_of_query(kind, arpa, held_out, kenlm_program, tinyllm, write):
    kenlm_program(f"build_binary -S 50M {kind} m.arpa m.bin")
    output = kenlm_program("query -v word m.bin", "\n".join(held_out) + "\n")
    orders, log10 = np.array(re.findall(r"=\d+ (\d) (\S+)\t", output), float).T
    rows = tinyllm.rows(f"lm score --model m.bin --per-token --data {write('t.txt', held_out)}")
    tokens = [token for row in rows for token in row["per_token"]]
    assert [token["nll"] / -math.log(10) for token in tokens] == approx(log10, abs=1e-5)
    assert [token["order"] for token in tokens] == orders.tolist()
    model, found = TextLM.load("m.bin"), []
    for line in held_out:
        state = model.start()
        for word in *line.split(), "</s>":
            logp, state = model.advance(state, word)
            found.append(logp / math.log(10))
    assert found == approx(log10, abs=1e-5)


def test_rest_costs_and_missing_words_are_refused_by_name(train, kenlm_program):
    for n in 1, 2:
        TextLM.train(train, n, tokenizer="verbatim").export(f"{n}.arpa")
    text = (
        Path("1.arpa").read_text("utf-8").replace("ngram 2=0\n", "").replace("\\2-grams:\n\n", "")
    )
    Path("1.arpa").write_text(re.sub(r"(\t\S+)\t\S+", r"\1", text), "utf-8")
    for flags, reason in (
        ("-r 1.arpa", "rest costs"),
        ("-v", "without its words"),
        ("-v trie", "without its words"),
    ):
        kenlm_program(f"build_binary -S 50M {flags} 2.arpa m.bin")
        with pytest.raises(ValueError, match=reason):
            TextLM.load("m.bin")
