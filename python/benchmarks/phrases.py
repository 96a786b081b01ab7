"""The index of phrases, against tokengrams and infini-gram. All three get the same 16-bit ids."""

import os
import struct
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from measure import Table, agree, call, command, tinyllm
from models import Models

from tinyllm.io.tokens import HEADER_BYTES, MAGIC
from tinyllm.text import Corpus, PhraseIndex, TextLM

RARE, LINE_END, SEPARATOR = 0, 1, 65_535
BUILD_SA = """
import argparse, os
from infini_gram import indexing
folder = os.path.abspath("infini")
indexing.build_sa(argparse.Namespace(
    save_dir=folder, temp_dir=folder, worker_id=0, workers=1, shards=1, mem=4, token_width=2,
    cpus=os.cpu_count(), ulimit=1024,
))
"""


def _write_ids(models: Models) -> list[list[int]]:
    """The training text in each side's files. Returns the held-out lines."""
    counts = Counter(word for line in models.train for word in line.split())
    id_of = {word: i for i, (word, _) in enumerate(counts.most_common(SEPARATOR - 2), 2)}
    train, test = (
        [[id_of.get(w, RARE) for w in line.split()] for line in lines]
        for lines in (models.train, models.test)
    )
    ids = np.fromiter((token for line in train for token in (*line, LINE_END)), "<u2")
    header = struct.pack("<4i", MAGIC, 1, len(ids), SEPARATOR).ljust(HEADER_BYTES, b"\0")
    Path("ids.bin").write_bytes(header + ids.tobytes())
    Path("ids.raw").write_bytes(ids.tobytes())
    os.makedirs("infini")
    Path("infini/tokenized.0").write_bytes(struct.pack("<H", SEPARATOR) + ids.tobytes())
    Path("infini/offset.0").write_bytes(bytes(8))
    return test


def phrases(table: Table, models: Models) -> None:
    from infini_gram.engine import InfiniGramEngine
    from tokengrams import MemmapIndex

    test = _write_ids(models)
    built = table.row(
        "Index ids, against tokengrams",
        lambda: call(lambda: PhraseIndex.build(Corpus("ids.bin"), "index")),
        lambda: call(lambda: MemmapIndex.build("ids.raw", "ids.table", vocab=2**16)),
    )
    command(sys.executable, "-c", BUILD_SA)
    index, tokengrams = (ran.answer for ran in built)
    infini = InfiniGramEngine("infini", LINE_END)
    sizes = index.n_bytes, sum(map(os.path.getsize, ["infini/tokenized.0", "infini/table.0"]))
    table.figures("Bytes a token, against infini-gram", *(f"{x / index.tokens:.2f}" for x in sizes))

    long = [line for line in test if len(line) >= 14]
    long = long[:: len(long) // 3000 + 1]
    asked = [line[5 : 6 + i % 8] for i, line in enumerate(long)]
    for name, count in (
        ("infini-gram", lambda ids: infini.count(ids)["count"]),
        ("tokengrams", tokengrams.count),
    ):
        ours, theirs = table.row(
            f"`count` of 1 to 8 ids, against {name}",
            *(
                partial(call, lambda f=f: list(map(f, asked)), len(asked))
                for f in (index.count, count)
            ),
        )
        if ours.answer != theirs.answer:
            sys.exit(f"{name} counts differently")
    prompts = [line[:14] for line in long[:500]]
    table.row(
        "`predict`, against `infgram_ntd`",
        *(
            partial(call, lambda f=f: list(map(f, prompts)), len(prompts))
            for f in (index.predict, infini.infgram_ntd)
        ),
    )

    def matched_by_counting() -> int:
        windows = ([line[i : i + 13] for i in range(len(line) - 12)] for line in test)
        return sum(any(list(map(tokengrams.count, own))) for own in windows)

    ours, theirs = table.row(
        "`overlap`, against a loop of tokengrams' `count`",
        lambda: call(lambda: index.overlap(test).totals()["matched"]),
        lambda: call(matched_by_counting),
    )
    agree("overlap", ours.answer, theirs.answer, 0)

    verbatim = "--tokenizer verbatim --train train.txt --out words"
    table.row("`lm index` of the text", lambda: tinyllm(f"lm index {verbatim}"))
    table.row(
        "`lm overlap` of the held-out text",
        lambda: tinyllm("lm overlap --index words --data test.txt"),
    )
    lines = [line.split() for line in models.test[:: len(models.test) // 5000 + 1]]
    cases = [(" ".join(w[: i % len(w)]), w[i % len(w)]) for i, w in enumerate(lines) if w]
    shares = [
        np.mean([source.predict(prompt, 1)[0][0] == word for prompt, word in cases])
        for source in (PhraseIndex.open("words"), TextLM.load(models.path("compiled")))
    ]
    table.figures("Next words guessed right, against the 5-gram", *(f"{x:.1%}" for x in shares))
