"""How good the models are that pruning, tuning and mixing make, beside those of the peers."""

import math
import re
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
from measure import Table, agree, command, tinyllm, write_lines
from models import lmplz, query
from peers import corpus_lines, opengrm_program

from tinyllm.text import TextLM

TRAIN = "lm train ngram --tokenizer verbatim"
DOMAIN_LINES = 2000
LISTED_WORDS = 20_000


def kinds(corpus: Path) -> dict[str, list[str]]:
    """The default corpus is a dictionary and then Linux's manual. Any other is cut in two."""
    lines = corpus_lines(corpus)
    manual = (i for i, line in enumerate(lines) if line.startswith(".. SPDX"))
    if cut := next(manual, None):
        return {"Dictionary": lines[:cut:2], "Linux's manual": lines[cut:]}
    return {"First half": lines[: len(lines) // 2], "Second half": lines[len(lines) // 2 :]}


def _change(ours: float, theirs: float) -> list[str]:
    return [f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs - 1:+.1%}"]


def _in_kenlm(arpa: str) -> dict[str, float]:
    """Its perplexities, on which both sides must agree."""
    ours, theirs = tinyllm(f"eval --model {arpa} --data test.txt").answer, query(arpa, "test.txt")
    agree(arpa, ours["ppl"], theirs.answer["ppl"], 1e-5)
    return ours


def _grams(arpa: str) -> int:
    with open(arpa) as file:
        return sum(map(int, re.findall(r"ngram \d+=(\d+)", file.read(1000))))


def _irstlm(arguments: str) -> None:
    subprocess.run(["irstlm", *arguments.split()], check=True, capture_output=True)


def pruning(table: Table) -> None:
    tinyllm(f"{TRAIN} --n 3 --train train.txt --out three")
    tinyllm("lm export --model three --out three.arpa")
    command(opengrm_program("ngramread"), "--ARPA", "three.arpa", "three.fst")
    for limits in "0 1 1", "0 3 3":
        lmplz(3, "train.txt", "k.arpa", "--prune", *limits.split())
        size = _grams("k.arpa")
        tinyllm(f"lm export --model three --max-grams {size} --out p.arpa")
        ours, theirs = _in_kenlm("p.arpa"), _in_kenlm("k.arpa")
        job = f"Trigram at the size of `lmplz --prune {limits}`"
        table.figures(job, *_change(ours["ppl_known"], theirs["ppl_known"]))
        table.figures("The same, with unknown words", *_change(ours["ppl"], theirs["ppl"]))

        how = "--method=relative_entropy", f"--target_number_of_ngrams={size}"
        command(opengrm_program("ngramshrink"), *how, "three.fst", "s.fst")
        command(opengrm_program("ngramprint"), "--ARPA", "s.fst", "g.arpa")
        tinyllm(f"lm export --model three.arpa --max-grams {_grams('g.arpa')} --out p.arpa")
        theirs = tinyllm("eval --model g.arpa --data test.txt").answer
        job = "From ARPA alone, against `ngramshrink`"
        table.figures(job, *_change(_in_kenlm("p.arpa")["ppl_known"], theirs["ppl_known"]))
    for threshold in "1e-7", "1e-6", "1e-5":
        how = "--method=relative_entropy", f"--theta={threshold}"
        command(opengrm_program("ngramshrink"), *how, "three.fst", "s.fst")
        command(opengrm_program("ngramprint"), "--ARPA", "s.fst", "g.arpa")
        their_size = _grams("g.arpa")
        for model in "three", "three.arpa":
            tinyllm(f"lm export --model {model} --prune-entropy {threshold} --out p.arpa")
            size, job = _grams("p.arpa"), f"`--prune-entropy {threshold}` of {model}"
            table.figures(f"{job}: grams, against `--theta`", f"{size:,}", f"{their_size:,}")
            how = "--method=relative_entropy", f"--target_number_of_ngrams={size}"
            command(opengrm_program("ngramshrink"), *how, "three.fst", "s.fst")
            command(opengrm_program("ngramprint"), "--ARPA", "s.fst", "g.arpa")
            theirs = tinyllm("eval --model g.arpa --data test.txt").answer["ppl_known"]
            ours = _in_kenlm("p.arpa")["ppl_known"]
            table.figures("The same, against `ngramshrink` to that size", *_change(ours, theirs))


def tuning(table: Table) -> None:
    for n in 3, 5:
        tinyllm(f"{TRAIN} --n {n} --train train.txt --out plain")
        tinyllm("lm export --model plain --tune dev.txt --out t.arpa")
        ours, plain = _in_kenlm("t.arpa"), tinyllm("eval --model plain --data test.txt").answer
        job = f"Tuned {n}-gram, against untuned"
        table.figures(job, *_change(ours["ppl_known"], plain["ppl_known"]))
        table.figures("The same, with unknown words", *_change(ours["ppl"], plain["ppl"]))


def _extended(part: TextLM, joint: set[str], test: list[str], tokens: list[str]) -> np.ndarray:
    """The part's p of each token, if it shares <unk> with the joint words that it lacks."""
    p = np.exp(-np.concatenate(part.lm.nll_batch([*part.ids(line), 0] for line in test)))
    own = set(part.words)
    p[[token not in own for token in tokens]] /= len(joint - own) + 1
    return p


def mixing(table: Table, general: list[str], train: list[str], test: list[str]) -> None:
    """All the perplexities are over the tokens that the mixture knows."""
    domain = train[:: len(train) // DOMAIN_LINES + 1]
    for name, lines in ("general", general), ("domain", domain), ("both", general + domain):
        write_lines(f"{name}.txt", lines)
    tokens = [w for line in test for w in (*map(bytes.decode, line.encode().split()), "</s>")]
    common = Counter(" ".join(general + domain).split()).most_common(LISTED_WORDS)
    write_lines("vocab.txt", [word for word, _ in common])
    for vocabulary, flags in ("a shared list", "--vocab vocab.txt"), ("their own words", ""):
        for name in "general", "domain", "both":
            tinyllm(f"{TRAIN} --n 3 --train {name}.txt --out {name} {flags}")
        ppl = {}
        for method in "linear", "bayes":
            mix = f"lm mix general domain --tune dev.txt --method {method} --out mixed.arpa"
            weights = tinyllm(mix).answer["weights"]
            ppl[method] = _in_kenlm("mixed.arpa")["ppl_known"]
        joint = set(TextLM.load("mixed.arpa").words)
        known = np.array([token in joint for token in tokens])
        p = {
            x: _extended(TextLM.load(x), joint, test, tokens) for x in ("general", "domain", "both")
        }
        p["live"] = weights[0] * p["general"] + weights[1] * p["domain"]
        ppl |= {name: math.exp(-np.log(values[known]).mean()) for name, values in p.items()}
        for name, job in {
            "domain": f"Mixture of parts with {vocabulary}, against the domain's text",
            "general": "Against the general text",
            "both": "Against training on both",
            "live": "Against the live mixture",
            "bayes": "Against `--method bayes`",
        }.items():
            table.figures(job, *_change(ppl["linear"], ppl[name]))


def irstlm_weights(table: Table, dev: list[str]) -> None:
    """On lines without unknown words, to which IRSTLM gives a probability of its own."""
    shared = set(TextLM.load("general").words) & set(TextLM.load("domain").words)
    lines = [line for line in dev if shared.issuperset(line.split())]
    write_lines("known.txt", lines)
    write_lines("marked.txt", [f"<s> {line} </s>" for line in lines])
    write_lines("list", ["LMINTERPOLATION 2", "0.5 general.arpa", "0.5 domain.arpa"])
    for name in "general", "domain":
        tinyllm(f"lm export --model {name} --out {name}.raw")
        _irstlm(f"sort-lm.pl -ilm {name}.raw -olm {name}.arpa")
    before, theirs = 0.0, 0.5
    while abs(theirs - before) > 1e-4:  # it stops at a step below 0.01, so start it again
        _irstlm("interpolate-lm list list --learn=marked.txt")
        before, theirs = theirs, float(Path("list").read_text().split()[-2])
    ours = tinyllm("lm mix general domain --tune known.txt --out mixed").answer["weights"][1]
    table.figures("The domain's weight, against IRSTLM", f"{ours:.4f}", f"{theirs:.4f}")


def _split(name: str, lines: list[str]) -> tuple[Table, list[list[str]]]:
    parts = [line for i, line in enumerate(lines) if i % 10 < 8], lines[8::10], lines[9::10]
    for path, part in zip(["train.txt", "dev.txt", "test.txt"], parts):
        write_lines(path, part)
    words = sum(len(line.split()) for line in parts[0])
    return Table(f"{name}, {words / 1e6:.1f}M words: perplexity", 1, "Change"), list(parts)


def run(corpus: Path, repetitive: dict[str, Path]) -> None:
    texts = kinds(corpus)
    for (name, lines), general in zip(texts.items(), reversed(texts.values())):
        table, (train, dev, test) = _split(name, lines)
        pruning(table)
        tuning(table)
        mixing(table, general, train, test)
        irstlm_weights(table, dev)
    for name, path in repetitive.items():
        tuning(_split(name, corpus_lines(path))[0])
