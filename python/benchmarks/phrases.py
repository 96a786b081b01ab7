"""The index of phrases, against tokengrams and infini-gram. All three get the same 16-bit ids."""

import os
import struct
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from measure import Ran, Table, agree, call, tinyllm
from models import Models
from peers import PhrasePeers

from tinyllm.io.tokens import HEADER_BYTES, MAGIC
from tinyllm.text import Corpus, PhraseIndex, TextLM

RARE, LINE_END, SEPARATOR = 0, 1, 65_535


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


def _against_peers(table: Table, test: list[list[int]], peers: PhrasePeers) -> None:
    def ask(job: str, *arguments: object, per: int = 1) -> Ran:
        seconds, answer = peers.ask(job, *arguments)
        return Ran(seconds / per, 0, answer)

    built, _ = table.row(
        "Index ids, against tokengrams",
        lambda: call(lambda: PhraseIndex.build(Corpus("ids.bin"), "index")),
        lambda: ask("build_tokengrams", "ids.raw", 2**16),
    )
    ask("build_infini_gram", "infini", LINE_END)
    index = built.answer
    sizes = index.n_bytes, sum(map(os.path.getsize, ["infini/tokenized.0", "infini/table.0"]))
    table.figures("Bytes a token, against infini-gram", *(f"{x / index.tokens:.2f}" for x in sizes))

    long = [line for line in test if len(line) >= 14]
    long = long[:: len(long) // 3000 + 1]
    asked = [line[5 : 6 + i % 8] for i, line in enumerate(long)]
    for name, job in ("infini-gram", "infini_gram_counts"), ("tokengrams", "tokengrams_counts"):
        ours, theirs = table.row(
            f"`count` of 1 to 8 ids, against {name}",
            lambda: call(lambda: list(map(index.count, asked)), len(asked)),
            partial(ask, job, asked, per=len(asked)),
        )
        if ours.answer != theirs.answer:
            sys.exit(f"{name} counts differently")
    words = PhraseIndex.build(
        [" ".join(map(str, np.fromfile("ids.raw", "<u2").tolist()))], "as words"
    )
    texts = [" ".join(map(str, ids)) for ids in asked]
    ours, theirs = table.row(
        "`count` of 1 to 8 words as text, against tokengrams' of ids",
        lambda: call(lambda: list(map(words.count, texts)), len(asked)),
        partial(ask, "tokengrams_counts", asked, per=len(asked)),
    )
    if ours.answer != theirs.answer:
        sys.exit("tokengrams counts differently")
    table.row("`find`", lambda: call(lambda: list(map(words.find, texts[:300])), len(texts[:300])))
    table.row(
        "Open the index, and `count`",
        lambda: call(lambda: PhraseIndex.open("as words").count(texts[0])),
    )
    prompts = [line[:14] for line in long[:500]]
    table.row(
        "`predict`, against `infgram_ntd`",
        lambda: call(lambda: list(map(index.predict, prompts)), len(prompts)),
        lambda: ask("infini_gram_predictions", prompts, per=len(prompts)),
    )
    ours, theirs = table.row(
        "`overlap`, against a loop of tokengrams' `count`",
        lambda: call(lambda: index.overlap(test).totals()["matched"]),
        lambda: ask("tokengrams_matched", test, 13),
    )
    agree("overlap", ours.answer, theirs.answer, 0)


def phrases(table: Table, models: Models) -> None:
    with PhrasePeers(*PhrasePeers.TOKENGRAMS, *PhrasePeers.INFINI_GRAM) as peers:
        _against_peers(table, _write_ids(models), peers)
    verbatim = "--tokenizer verbatim --lines --train train.txt --out words"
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
