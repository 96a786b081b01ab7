"""The rows against KenLM. Each function prints one, or a few that belong together."""

import math
import sys
from functools import partial
from pathlib import Path

import kenlm
import numpy as np
import speech
from measure import Table, agree, call, tinyllm, write_lines
from models import TRAIN, TRAIN_BYTES, Models, build_binary, lmplz, query

from tinyllm import kenlm as our_kenlm
from tinyllm.text import TextLM

SAME = 1e-5
# Below this many words, lmplz's discounts depend a little on the order of the lines.
LARGE, SIMILAR = 5_000_000, 1e-3


def _same_result(what: str, ours: dict[str, float], theirs: dict[str, float], rel: float) -> None:
    for key, value in theirs.items():
        agree(f"{what}, {key}", ours[key], value, rel if "ppl" in key else 0)


def _tolerance(models: Models) -> float:
    return SAME if models.words > LARGE else SIMILAR


def _size(path: str) -> int:
    files = Path(path).iterdir() if Path(path).is_dir() else [Path(path)]
    return sum(file.stat().st_size for file in files)


def text_to_perplexity(table: Table, models: Models) -> None:
    ours, theirs = table.row(
        "Text to perplexity",
        lambda: tinyllm(TRAIN) + tinyllm("eval --model ours --data test.txt"),
        lambda: (
            lmplz(5, "train.txt", "k.arpa")
            + build_binary("k.arpa", "k.bin")
            + query("k.bin", "test.txt")
        ),
    )
    _same_result("our model", ours.answer, theirs.answer, _tolerance(models))


def text_to_arpa(table: Table, models: Models) -> None:
    table.row(
        "Text to ARPA",
        lambda: tinyllm(f"{TRAIN}.arpa"),
        lambda: lmplz(5, "train.txt", "k.arpa"),
    )
    ours = tinyllm(f"eval --model {models.path('ours')} --data test.txt").answer
    _same_result("our ARPA in KenLM", ours, query("ours.arpa", "test.txt").answer, SAME)


def text_to_binary(table: Table, models: Models) -> None:
    table.row(
        "Text to KenLM's binary",
        lambda: tinyllm(f"{TRAIN}.binary"),
        lambda: lmplz(5, "train.txt", "k.arpa") + build_binary("k.arpa", "k.bin"),
    )
    ours = tinyllm(f"eval --model {models.path('ours')} --data test.txt").answer
    _same_result("our binary in KenLM", ours, query("ours.binary", "test.txt").answer, SAME)


def arpa_to_compiled(table: Table, models: Models) -> None:
    arpa = models.path("k.arpa")
    table.row(
        "ARPA to compiled",
        lambda: tinyllm(f"lm compile --model {arpa} --out compiled"),
        lambda: build_binary(arpa, "k.bin"),
    )
    ours = tinyllm("eval --model compiled --data test.txt").answer
    _same_result("lmplz's ARPA here", ours, query(models.path("k.bin"), "test.txt").answer, SAME)


def training(table: Table, models: Models) -> None:
    table.row("`lm train` alone", lambda: tinyllm(TRAIN), lambda: lmplz(5, "train.txt", "k.arpa"))


def byte_training(table: Table, models: Models) -> None:
    text = models.path("bytes.txt")
    table.row(
        "Byte 4-gram: `lm train`",
        lambda: tinyllm(TRAIN_BYTES),
        lambda: lmplz(4, text, "b.arpa") + build_binary("b.arpa", "b.bin"),
    )


def byte_eval(table: Table, models: Models) -> None:
    model, binary = models.path("bytes"), models.path("b.bin")
    ours, theirs = table.row(
        "Byte 4-gram: `eval` on its text",
        lambda: tinyllm(f"eval --model {model} --data train.txt"),
        lambda: query(binary, "bytes.txt"),
    )
    _same_result("bytes", ours.answer, theirs.answer, SIMILAR)
    lm, data = TextLM.load(model).lm, Path("train.txt").read_bytes()
    table.row(
        "Byte 4-gram: `nll`, per million bytes",
        lambda: call(lambda: lm.nll(data)[0], len(data) / 1e6),
    )


def logprobs(table: Table, models: Models) -> None:
    model, peer = models.exact

    def state_after(words: list[str]) -> kenlm.State:
        state = kenlm.State()
        peer.NullContextWrite(state)
        for w in words:
            peer.BaseScore(state, w, state := kenlm.State())
        return state

    lm, vocabulary, scratch = model.lm, model.words, kenlm.State()
    long = [line.split() for line in models.test if len(line.split()) > 8]
    histories = [words[4:8] for words in long[:: len(long) // (5 * table.repeats) + 1]]
    unasked = iter([(model.ids(" ".join(words)), state_after(words)) for words in histories * 2])
    asked = []

    def ask_us() -> list[float]:
        asked[:] = [next(unasked) for _ in range(4)]
        return [lm.logprobs(ids).sum() for ids, _ in asked]

    def ask_them() -> list[float]:
        return [sum(peer.BaseScore(state, w, scratch) for w in vocabulary) for _, state in asked]

    ours, theirs = table.row(
        "`logprobs`, a new context", lambda: call(ask_us, 4), lambda: call(ask_them, 4)
    )
    agree("logprobs", sum(ours.answer) / math.log(10), sum(theirs.answer), SAME)


def sizes(table: Table, models: Models) -> None:
    grams = sum(models.exact[0].lm.tables.sizes)
    for job, *paths in ("exact", "compiled", "k.bin"), ("8 bits", "quantized", "k.trie"):
        ours, theirs = (_size(models.path(path)) / grams for path in paths)
        table.figures(
            f"Bytes a gram, {job}", f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}x"
        )

    def ours_log10(model: TextLM) -> np.ndarray:
        return np.concatenate(model.scores(models.test, per_token=True).token_nll) / -math.log(10)

    def their_log10(peer: kenlm.Model) -> np.ndarray:
        return np.array([score for line in models.test for score, _, _ in peer.full_scores(line)])

    errors = [
        log10(small) - log10(exact)
        for log10, small, exact in zip([ours_log10, their_log10], models.small, models.exact)
    ]
    table.figures("8 bits: change in perplexity", *(f"{10 ** -e.mean() - 1:+.3%}" for e in errors))
    table.figures("8 bits: worst error on a word, log10", *(f"{abs(e).max():.3f}" for e in errors))


def pruning(table: Table, models: Models) -> None:
    for limits in "0 1 1", "1 1 2":
        table.row(
            f"Text to ARPA, `--prune {limits}`",
            lambda x=limits: tinyllm(f"{TRAIN}.arpa --prune {x}"),
            lambda x=limits: lmplz(5, "train.txt", "kp.arpa", "--prune", *x.split()),
        )
        ours = tinyllm("eval --model ours.arpa --data test.txt").answer
        _same_result("pruned", ours, query("kp.arpa", "test.txt").answer, _tolerance(models))


def decoding(table: Table, models: Models) -> None:
    write_lines("spoken.txt", speech.spoken("\n".join(models.train)))
    lmplz(4, "spoken.txt", "s.arpa")
    build_binary("s.arpa", "s.bin")
    tinyllm("lm compile --model s.arpa --out s")
    (labels, _, logits), words = speech.heard(), TextLM.load("s").words[2:]
    heard = logits[::4]
    for job, path in ("compiled", "s"), ("probing", "s.bin"):
        sides = [
            speech.decoder(x, labels, y, words) for x, y in ((our_kenlm, path), (kenlm, "s.bin"))
        ]
        ours, theirs = table.row(
            f"pyctcdecode, a sentence; {job}",
            *(partial(call, lambda x=x: list(map(x.decode, heard)), len(heard)) for x in sides),
        )
        if ours.answer != theirs.answer:
            sys.exit("the transcripts differ")
