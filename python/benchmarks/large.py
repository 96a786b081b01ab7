"""Time and peak memory on corpora larger than the budget, and the memory that a gram costs."""

import argparse
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from measure import Ran, Table, agree, tinyllm, write_lines
from models import lmplz, query
from peers import CACHE, default_corpus, split_corpus

from tinyllm.files.checksums import checksum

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


def _large(lines: list[str]) -> str:
    if not os.path.exists("large.txt"):
        write_variants("large.txt", lines, 10)
    return "large.txt"


def _to_arpa(text: str, flags: str) -> Ran:
    trained = tinyllm(f"{TRAIN} --train {text} --out model {flags}")
    return trained + tinyllm(f"lm export --model model --out m.arpa {flags}")


def _crc(path: str) -> int:
    with open(path, "rb") as file:
        return checksum(file)


def budgets(table: Table, lines: list[str]) -> None:
    """The same bytes under any budget."""
    found = set()
    for memory in "200M", "8G":
        flags, sums = f"--memory {memory}", []
        table.row(f"12M words to ARPA, `{flags}`", partial(_to_arpa, "small.txt", flags))
        for how in "", " --quantize 8 --prune 0 1":
            command = f"lm compile --model model --out compiled {flags}{how}"
            table.row(f"`lm compile{how}` of that", partial(tinyllm, command))
            sums.append(_crc("compiled/model.tables"))
        found.add((_crc("model/model.safetensors"), _crc("m.arpa"), *sums))
    assert len(found) == 1


def words(table: Table, lines: list[str]) -> None:
    flags, large = "--memory 2G", _large(lines)
    (small,) = table.row(f"12M words to ARPA, `{flags}`", partial(_to_arpa, "small.txt", flags))
    ours, _ = table.row(
        "120M words to ARPA, against `lmplz -S 2G`",
        partial(_to_arpa, large, flags),
        lambda: lmplz(5, large, "k.arpa", memory="2G"),
    )
    sizes = f"{sum(ours.answer['grams']):,} grams", f"{ours.answer['vocab_size']:,} words"
    table.figures("Ten times the text", *sizes, f"{ours.seconds / small.seconds:.1f}x the time")
    os.remove("m.arpa")
    theirs = query("k.arpa", "test.txt").answer["ppl"]
    os.remove("k.arpa")
    for how in "", " --quantize 8":
        command = f"lm compile --model model --out compiled {flags}{how}"
        table.row(f"`lm compile{how}` of 120M words", partial(tinyllm, command))
        (scored,) = table.row(
            "`eval` of that", partial(tinyllm, "eval --model compiled --data test.txt")
        )
        table.figures("Its perplexity", f"{scored.answer['ppl']:.4f}", f"{theirs:.4f}")
        agree("perplexity", scored.answer["ppl"], theirs, 1e-3 if how else 1e-5)


def cluster(table: Table, lines: list[str]) -> None:
    """The scheduler runs in this process, and the client is the command."""
    from distributed import Client, LocalCluster

    def on(flags: str, text: str) -> Ran:
        return _to_arpa(text, f"--memory 2G {flags}")._replace(answer=_crc("m.arpa"))

    how = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
    environment = dict(os.environ)
    with LocalCluster(n_workers=2, threads_per_worker=1, **how) as local, Client(local) as client:
        # Dask has set its workers' variables here too, and they would slow down the other side.
        os.environ.clear()
        os.environ.update(environment)
        for name, text in ("12M", "small.txt"), ("120M", _large(lines)):
            before = sum(client.run(time.process_time).values())
            shared, alone = table.row(
                f"{name} words to ARPA on two workers, against one thread",
                partial(on, f"--scheduler {local.scheduler_address}", text),
                partial(on, "--threads 1", text),
            )
            assert shared.answer == alone.answer
            own = shared.cpu_seconds
            workers = (sum(client.run(time.process_time).values()) - before) / table.repeats
            cells = (
                f"client {own:.1f} s",
                f"workers {workers:.1f} s",
                f"{own / (own + workers):.1%}",
            )
            table.figures("CPU time", *cells)
    os.remove("m.arpa")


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
    groups = {group.__name__: group for group in (budgets, words, cluster, gigabytes, per_gram)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    parser.add_argument("--repeats", type=int, default=1)
    args = parser.parse_args()
    lines, test = split_corpus(default_corpus(), None)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        os.chdir(folder)
        write_lines("small.txt", lines)
        write_lines("test.txt", test)
        table = Table("Large corpora", args.repeats)
        for name in args.only:
            groups[name](table, lines)
        os.chdir(CACHE)


if __name__ == "__main__":
    main()
