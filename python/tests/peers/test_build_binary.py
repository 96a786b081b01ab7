"""Every kind of file that `build_binary` makes, against `query`."""

import math
import re
import subprocess
from pathlib import Path

import kenlm
import numpy as np
import pytest
from pytest import approx

from tinyllm import kenlm as stand_in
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
def test_scores_equal_those_of_query(kind, arpa, held_out, kenlm_program, tinyllm, write, typed):
    kenlm_program(f"build_binary -S 50M {kind} m.arpa m.bin")
    output = kenlm_program("query -v word m.bin", "\n".join(held_out) + "\n")
    orders, log10 = np.array(re.findall(r"=\d+ (\d) (\S+)\t", output), float).T
    model, found = TextLM.load("m.bin"), []
    assert model.evaluate(held_out)["nll_mean"] / -math.log(10) == approx(log10.mean(), abs=1e-5)
    held_out = [typed(model, line) for line in held_out]
    rows = tinyllm.rows(f"lm score --model m.bin --per-token --data {write('t.txt', held_out)}")
    tokens = [token for row in rows for token in row["per_token"]]
    assert [token["nll"] / -math.log(10) for token in tokens] == approx(log10, abs=1e-5)
    assert [token["order"] for token in tokens] == orders.tolist()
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


# Files with odd words and grams.

ODD_KINDS = ["probing", "trie", "-q 8 -b 7 -a 22 trie"]


@pytest.fixture
def lmplz(kenlm_program, write):
    """The lines of each section of a model of these sentences."""

    def sections(sentences, n=3):
        text = write("odd.txt", sentences)
        kenlm_program(f"lmplz -o {n} -S 50M --discount_fallback --text {text} --arpa m.arpa")
        parts = Path("m.arpa").read_bytes().split(b"\n\n")[1:-1]
        return [part.split(b"\n")[1:] for part in parts]

    return sections


@pytest.fixture
def built(kenlm_program, write):
    """The path of a file of this kind, which has these sections."""

    def build(kind, sections):
        text = b"\\data\\\n"
        for k, lines in enumerate(sections, 1):
            text += b"ngram %d=%d\n" % (k, len(lines))
        for k, lines in enumerate(sections, 1):
            text += b"\n\\%d-grams:\n" % k + b"".join(line + b"\n" for line in lines)
        write("odd.arpa", text + b"\n\\end\\\n")
        if kind == "arpa":
            return "odd.arpa"
        kenlm_program(f"build_binary -S 50M {kind} odd.arpa odd.bin")
        return "odd.bin"

    return build


@pytest.fixture
def agrees_with_query(kenlm_program, typed):
    def check(path, sentences, model=None):
        output = kenlm_program(f"query -v word {path}", "\n".join(sentences) + "\n")
        expected = approx(list(map(float, re.findall(r"=\d+ \d (\S+)\t", output))), abs=1e-5)
        model, stepped = model or TextLM.load(path), []
        sentences = [typed(model, sentence) for sentence in sentences]
        nll = np.concatenate(model.scores(sentences, per_token=True).token_nll)
        assert nll / -math.log(10) == expected
        for sentence in sentences:
            state = model.start()
            for word in *sentence.split(), "</s>":
                logp, state = model.advance(state, word)
                stepped.append(logp / math.log(10))
        assert stepped == expected

    return check


def gram_of(line):
    return line.split(b"\t")[1].split(b" ")


def changed_copy(line):
    """The same gram, with another probability."""
    return b"-0.0625\t" + line.partition(b"\t")[2]


@pytest.mark.parametrize("kind", ["arpa", *ODD_KINDS])
@pytest.mark.parametrize("size", [3, 40, 41, 300])
def test_the_start_marker_copied_as_a_second_end(
    kind, size, train, held_out, lmplz, built, agrees_with_query
):
    sections = lmplz(train[:size])
    assert gram_of(sections[0][1]) == [b"<s>"]
    sections[0].insert(2, sections[0][1].replace(b"<s>", b"</s>"))
    agrees_with_query(built(kind, sections), train[:size] + held_out)


@pytest.mark.parametrize("kind", ODD_KINDS)
def test_any_word_may_be_repeated(kind, train, held_out, lmplz, built, agrees_with_query):
    sections = lmplz(train[:300])
    sections[0] += map(changed_copy, sections[0][1::2] + sections[0][1::6])
    agrees_with_query(built(kind, sections), train[:300] + held_out)


@pytest.mark.parametrize("kind", ["arpa", *ODD_KINDS])
@pytest.mark.parametrize("n", [2, 3])
def test_both_spellings_of_unk(kind, n, lmplz, built, agrees_with_query):
    sections = lmplz(["a <UNK> b", "a b"], n)
    sentences = ["a <UNK> b", "a z b", "a <unk> b", "z", "b z z a", "a b"]
    agrees_with_query(built(kind, sections), sentences)
    sections[0].reverse()  # the later of the two unigrams counts
    agrees_with_query(built(kind, sections), sentences)


@pytest.mark.parametrize("kind", ["arpa", "probing"])
def test_grams_that_differ_only_in_the_spelling_of_unk(kind, lmplz, built, agrees_with_query):
    sections = lmplz(["a <UNK> b", "a b", "<UNK> <UNK> a"])
    for lines in sections[1:]:
        copies = [changed_copy(x).replace(b"<UNK>", b"<unk>") for x in lines if b"<UNK>" in x]
        lines[:] = copies[::2] + lines + copies[1::2]
    agrees_with_query(built(kind, sections), ["a z b", "z z a", "z", "b z z z b"])


def test_the_word_unk_in_capitals_is_exported_as_lmplz_writes_it(lmplz, kenlm_program):
    training, text = ["a <UNK> b", "a b"], "a <UNK> b\na z b\nz\nb a\n"
    lmplz(training, 2)
    TextLM.train(training, 2, tokenizer="verbatim").export("ours.arpa")
    ours, theirs = (
        list(map(float, re.findall(r"=\d+ \d (\S+)\t", kenlm_program(f"query {path}", text))))
        for path in ("ours.arpa", "m.arpa")
    )
    assert len(theirs) == 13 and ours == approx(theirs, abs=1e-6)


@pytest.mark.parametrize("kind", ODD_KINDS)
@pytest.mark.parametrize("unk", ["<unk>", "the", None], ids=["unused", "in grams", "missing"])
@pytest.mark.parametrize("lacking", ["<s>", "</s>", "<s> </s>"])
def test_a_missing_marker_is_an_unknown_word(
    kind, unk, lacking, train, held_out, lmplz, built, agrees_with_query
):
    dropped = set(lacking.encode().split())
    if unk != "<unk>":
        dropped.add(b"<unk>")
    sections = [[x for x in lines if not dropped & set(gram_of(x))] for lines in lmplz(train[:300])]
    if unk == "the":
        sections = [[re.sub(rb"(?<!\S)the(?!\S)", b"<unk>", x) for x in xs] for xs in sections]
    path, sentences = built(f"-s {kind}", sections), train[:300] + held_out
    agrees_with_query(path, sentences)
    if "trie" in kind:
        TextLM.load(path).export("again.arpa")
        agrees_with_query("again.arpa", sentences, TextLM.load(path))


@pytest.mark.parametrize("kind", ODD_KINDS)
@pytest.mark.parametrize("orders", [[4], [3], [2], [2, 3, 4]], ids=str)
def test_repeated_grams(
    kind, orders, train, held_out, lmplz, built, agrees_with_query, monkeypatch
):
    monkeypatch.setattr("tinyllm.parallel.BLOCK", 64)  # so that some copies are in two blocks
    sections = lmplz(train[:300], 4)
    for k in orders:
        sections[k - 1] += map(changed_copy, sections[k - 1][::3] + sections[k - 1][::12])
    agrees_with_query(built(kind, sections), train[:300] + held_out)


@pytest.mark.parametrize("kind", ["arpa", *ODD_KINDS])
def test_words_that_are_not_utf8(kind, train, held_out, lmplz, built, agrees_with_query):
    def recoded(line):
        for word, other in (b"the", b"th\xe9"), (b"a", b"\xff"), (b"is", b"\xff\xfeis"):
            line = re.sub(rb"(?<!\S)%s(?!\S)" % word, other, line)
        return line

    path = built(kind, [list(map(recoded, lines)) for lines in lmplz(train[:300])])
    agrees_with_query(path, held_out)
    ours, theirs = stand_in.Model(path), kenlm.Model(path)
    for line in (recoded(line.encode()) for line in train[:300]):
        expected = [log10 for log10, _, _ in theirs.full_scores(line)]
        assert [log10 for log10, _, _ in ours.full_scores(line)] == approx(expected, abs=1e-5)


def test_kenlm_itself_scores_a_file_without_words_as_we_advise(lmplz, built, write):
    path = built("-v -q 8 -a 255 trie", lmplz(["a b", "b a c"]))
    write("m.scorer", Path(path).read_bytes() + b"EIRT" + bytes(100))  # a scorer adds a lexicon
    with pytest.raises(ValueError, match="KenLM itself"):
        TextLM.load("m.scorer")
    expected = kenlm.Model("m.arpa").score("a b")
    assert kenlm.Model("m.scorer").score("a b") == approx(expected, abs=1e-5)
