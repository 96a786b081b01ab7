"""Time and peak memory on corpora larger than the budget, and the memory that a gram costs."""

import argparse
import filecmp
import os
import tempfile
from pathlib import Path

import numpy as np
from measure import Table, tinyllm, write_lines
from models import lmplz
from peers import CACHE, default_corpus, split_corpus

TRAIN = "lm train ngram --n 5 --tokenizer verbatim"


def write_variants(path: str, lines: list[str], copies: int) -> None:
    """Copies of a text whose grams keep growing: in each, the words are permuted within bands of
    similar frequency, and a third of those seen once get new spellings."""
    id_of: dict[str, int] = {"\n": 0}
    ids = np.array(
        [id_of.setdefault(w, len(id_of)) for line in lines for w in (*line.split(), "\n")]
    )
    counts = np.bincount(ids)
    ranked = 1 + np.argsort(-counts[1:], kind="stable")
    bands = np.log2(np.arange(len(ranked)) + 32).astype(int)
    rng = np.random.default_rng(0)
    with open(path, "w", encoding="utf-8") as file:
        for copy in range(copies):
            words = np.array(list(id_of), object)
            if copy:
                words[(counts == 1) & (rng.random(len(words)) < 1 / 3)] += f"_{copy}"
                words[ranked] = words[ranked[np.lexsort([rng.random(len(ranked)), bands])]]
            file.write(" ".join(words[ids]).replace(" \n ", "\n"))


def words(table: Table, lines: list[str]) -> None:
    write_variants("large.txt", lines, 10)
    table.row(
        "12M words, `--memory 2G`",
        lambda: tinyllm(f"{TRAIN} --train small.txt --out small --memory 2G"),
    )
    table.row(
        "12M words, `--memory 200M`",
        lambda: tinyllm(f"{TRAIN} --train small.txt --out tight --memory 200M"),
    )
    assert filecmp.cmp("small/model.safetensors", "tight/model.safetensors", shallow=False)
    ours, _ = table.row(
        "120M words, `--memory 2G`, against `lmplz -S 2G`",
        lambda: tinyllm(f"{TRAIN} --train large.txt --out large --memory 2G"),
        lambda: lmplz(5, "large.txt", os.devnull, memory="2G"),
    )
    print(f"| {sum(ours.answer['grams']):,} grams of {ours.answer['vocab_size']:,} words | | | |")


def gigabytes(table: Table, lines: list[str]) -> None:
    text = Path("small.txt").read_bytes()
    with open("bytes.txt", "wb") as file:
        while file.tell() < 2e9:
            file.write(text)
    table.row(
        "2 GB, byte 4-gram: `lm train`",
        lambda: tinyllm("lm train ngram --n 4 --train bytes.txt --out bytes"),
    )
    table.row("2 GB, byte 4-gram: `eval`", lambda: tinyllm("eval --model bytes --data bytes.txt"))
    os.remove("bytes.txt")


def per_gram(table: Table, lines: list[str]) -> None:
    grams = sum(tinyllm(f"{TRAIN} --train small.txt --out small").answer["grams"])
    for job, command in {
        "load": "lm info --model small",
        "compile": "lm compile --model small --out compiled",
        "quantize": "lm compile --model small --out compiled --quantize 8",
        "prune": "lm compile --model small --out compiled --prune 0",
        "export": "lm export --model small --out small.arpa",
        "import": "lm compile --model small.arpa --out compiled",
    }.items():
        print(f"| {job} | {tinyllm(command).megabytes * 1e6 / grams:.0f} bytes a gram | | |")


def main() -> None:
    groups = {group.__name__: group for group in (words, gigabytes, per_gram)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    parser.add_argument("--repeats", type=int, default=1)
    args = parser.parse_args()
    lines, _ = split_corpus(default_corpus(), None)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        os.chdir(folder)
        write_lines("small.txt", lines)
        table = Table("Large corpora", args.repeats)
        for name in args.only:
            groups[name](table, lines)
        os.chdir(CACHE)


if __name__ == "__main__":
    main()
