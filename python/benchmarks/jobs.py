"""The rows of the benchmark. Each public function prints one, or a few that belong together."""

import json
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
from tinyllm.files.compression import compressor
from tinyllm.infer.spec import NGramDraft, PromptLookupDraft
from tinyllm.lm.ngram import NGramLM
from tinyllm.text import Corpus, TextLM
from tinyllm.text.filter import Rules, filter_corpus

SAME = 1e-5
# Below this many words, lmplz's discounts depend a little on the order of the lines.
LARGE, SIMILAR = 5_000_000, 1e-3
MAX_NLTK_WORDS = 200_000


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
        lambda: tinyllm(TRAIN) + tinyllm("lm export --model ours --out ours.arpa"),
        lambda: lmplz(5, "train.txt", "k.arpa"),
    )
    ours = tinyllm("eval --model ours --data test.txt").answer
    _same_result("our ARPA in KenLM", ours, query("ours.arpa", "test.txt").answer, SAME)


def arpa_to_compiled(table: Table, models: Models) -> None:
    arpa = models.path("k.arpa")
    table.row(
        "ARPA to compiled",
        lambda: tinyllm(f"lm compile --model {arpa} --out compiled"),
        lambda: build_binary(arpa, "k.bin"),
    )


def compiled_eval(table: Table, models: Models) -> None:
    compiled, binary = models.path("compiled"), models.path("k.bin")
    ours, theirs = table.row(
        "`eval` of a compiled model",
        lambda: tinyllm(f"eval --model {compiled} --data test.txt"),
        lambda: query(binary, "test.txt"),
    )
    _same_result("lmplz's ARPA here", ours.answer, theirs.answer, SAME)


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


def _batch(
    table: Table, job: str, sides: tuple[TextLM, kenlm.Model], test: list[str]
) -> list[float]:
    """Returns each side's total log10 probability."""
    model, peer = sides
    ours, theirs = table.row(
        job,
        lambda: call(lambda: model.perplexities(test)),
        lambda: call(lambda: [peer.score(line) for line in test]),
    )
    tokens = np.array([len(line.encode().split()) + 1 for line in test])
    return [-np.log10(ours.answer) @ tokens, math.fsum(theirs.answer)]


def perplexities(table: Table, models: Models) -> None:
    agree("perplexities", *_batch(table, "`perplexities`", models.exact, models.test), SAME)


def sentence(table: Table, models: Models) -> None:
    (model, peer), test = models.exact, models.test
    ours, theirs = table.row(
        "`perplexity`, a sentence a call",
        lambda: call(lambda: [model.perplexity(line) for line in test], len(test)),
        lambda: call(lambda: [peer.perplexity(line) for line in test], len(test)),
    )
    agree("perplexity", np.log(ours.answer).sum(), np.log(theirs.answer).sum(), SAME)


def word(table: Table, models: Models) -> None:
    """As a decoder goes, along text that neither side has seen."""
    model, peer = models.exact
    lines = models.test[:: len(models.test) // 10_000 + 1]
    sentences = [[*map(bytes.decode, line.encode().split()), "</s>"] for line in lines]
    grams = [(words[max(t - 4, 0) : t], w) for words in sentences for t, w in enumerate(words)]

    def base_score() -> float:
        total, state, out = 0.0, kenlm.State(), kenlm.State()
        for words in sentences:
            peer.BeginSentenceWrite(state)
            for w in words:
                total += peer.BaseScore(state, w, out)
                state, out = out, state
        return total * math.log(10)

    def advance() -> float:
        total = 0.0
        for words in sentences:
            state = model.start()
            for w in words:
                logp, state = model.advance(state, w)
                total += logp
        return total

    def prob() -> list[float]:
        return [model.prob(context, w) for context, w in grams]

    for job, side in ("`advance`, a word a call", advance), ("`prob`, a word a call", prob):
        ours, theirs = table.row(
            job, lambda side=side: call(side, len(grams)), lambda: call(base_score, len(grams))
        )
        agree(job, np.log(ours.answer).sum() if side is prob else ours.answer, theirs.answer, SAME)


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
    for_us = iter([model.ids(" ".join(words)) for words in histories * 2])
    for_them = iter([state_after(words) for words in histories * 2])
    ours, theirs = table.row(
        "`logprobs`, a new context",
        lambda: call(lambda: [lm.logprobs(next(for_us)).sum() for _ in range(4)], 4),
        lambda: call(
            lambda: [
                sum(peer.BaseScore(state, w, scratch) for w in vocabulary)
                for _, state in zip(range(4), for_them)
            ],
            4,
        ),
    )
    agree("logprobs", sum(ours.answer) / math.log(10), sum(theirs.answer), SAME)


def opening(table: Table, models: Models) -> None:
    compiled, binary, line = models.path("compiled"), models.path("k.bin"), models.test[0]
    for job, verify in (
        ("Open a compiled model, score a line", True),
        ("The same, unverified", False),
    ):
        table.row(
            job,
            lambda v=verify: call(lambda: TextLM.load(compiled, verify=v).perplexity(line)),
            lambda: call(lambda: kenlm.Model(binary).perplexity(line)),
        )
    write_lines("line.txt", [line])
    table.row(
        "The same as a command",
        lambda: tinyllm(f"lm score --model {compiled} --data line.txt"),
        lambda: query(binary, "line.txt"),
    )


def quantized(table: Table, models: Models) -> None:
    agree("quantized", *_batch(table, "`perplexities`, 8 bits", models.small, models.test), 0.01)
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


def fitting(table: Table, models: Models) -> None:
    id_of: dict[str, int] = {}
    sequences = [[id_of.setdefault(w, len(id_of)) for w in line.split()] for line in models.train]
    table.row("`fit` from lists of word ids", lambda: call(lambda: NGramLM(5).fit(sequences)))
    flat = [token % 50_000 for sequence in sequences[:20_000] for token in sequence]
    prompts = [flat[start : start + 200] for start in range(0, len(flat) - 200, 200)][:300]

    def draft() -> None:
        for prompt in prompts:
            lm = NGramLM(3, vocab_size=50_000)
            lm.fit([prompt])
            lm.logprobs(prompt)

    table.row("Fit a 200-token trigram, one `logprobs`", lambda: call(draft, len(prompts)))


def other_uses(table: Table, models: Models) -> None:
    model, letters = models.exact[0], TextLM.train(["\n".join(models.train)], 4, tokenizer="bytes")
    prompts = [line[:30] for line in models.test[:100]]
    table.row("`predict`", lambda: call(lambda: [model.predict(p) for p in prompts], len(prompts)))
    table.row("`generate`, per byte", lambda: call(lambda: letters.generate("The", 30_000), 30_000))
    context, rng = list("\n".join(models.test).encode()[:10_000]), np.random.default_rng(0)
    for name, draft in (
        ("NGramDraft", NGramDraft(letters.lm)),
        ("PromptLookupDraft", PromptLookupDraft()),
    ):
        table.row(
            f"`{name}`, 4 tokens after 10,000",
            lambda draft=draft: call(
                lambda: [draft.propose(context, 4, rng) for _ in range(99)], 99
            ),
        )

    documents = models.test * 5
    write_lines("documents.txt", documents)
    write_lines(
        "documents.jsonl", [json.dumps({"id": i, "text": t}) for i, t in enumerate(documents)]
    )
    for name, rules in (
        ("documents.txt", Rules(500)),
        ("documents.jsonl", Rules(500)),
        ("documents.jsonl", Rules(buckets=True)),
    ):
        table.row(
            f"Filter `{Path(name).suffix}`{' to buckets' * rules.buckets}, against our scoring",
            lambda name=name, rules=rules: call(
                lambda: filter_corpus(model, Corpus(name), "kept", rules)
            ),
            lambda name=name: call(lambda: model.perplexities(Corpus(name))),
        )
    table.row(
        "`lm compare`, bytes, orders 1 to 4",
        lambda: tinyllm("lm compare --train train.txt --data test.txt"),
    )
    table.row("`NGramLM.explain`, bytes", lambda: call(lambda: str(letters.lm.explain(b"the", 32))))
    table.row(
        "`TextLM.explain`, a sentence",
        lambda: call(
            lambda: [str(model.explain(line)) for line in models.test[:100]], len(prompts)
        ),
    )


def pruning(table: Table, models: Models) -> None:
    for limits in "0 1 1", "1 1 2":
        table.row(
            f"Text to ARPA, `--prune {limits}`",
            lambda x=limits: (
                tinyllm(TRAIN) + tinyllm(f"lm export --model ours --out p.arpa --prune {x}")
            ),
            lambda x=limits: lmplz(5, "train.txt", "kp.arpa", "--prune", *x.split()),
        )
        ours = tinyllm("eval --model p.arpa --data test.txt").answer
        _same_result("pruned", ours, query("kp.arpa", "test.txt").answer, _tolerance(models))


def refining(table: Table, models: Models) -> None:
    trained, compiled = models.path("ours"), models.path("compiled")
    write_lines("dev.txt", models.test[::10])
    tinyllm("lm train ngram --n 5 --tokenizer verbatim --train test.txt --out other")
    size = sum(models.exact[0].lm.tables.sizes) // 5
    for job, arguments in {
        "`lm mix`, with a model a ninth as large": f"mix {trained} other --tune dev.txt",
        "`lm compile --tune`": f"compile --model {trained} --tune dev.txt",
        "`lm compile --max-grams`, to a fifth": f"compile --model {trained} --max-grams {size}",
        "The same without counts": f"compile --model {compiled} --max-grams {size}",
    }.items():
        table.row(job, lambda arguments=arguments: tinyllm(f"lm {arguments} --out refined"))
    limited = TRAIN.replace("--out ours", "--out limited --max-vocab 50000")
    table.row("`lm train --max-vocab 50000`", lambda: tinyllm(limited))
    table.row(
        "`lm counts --n 5 --top 20`", lambda: tinyllm(f"lm counts --model {trained} --n 5 --top 20")
    )
    typed = [(" ".join(w[:4]), w[4][:2]) for w in map(str.split, models.test[:999]) if len(w) > 4]
    table.row(
        "`predict(starts_with=)`, a model's first",
        lambda: call(partial(TextLM.load(compiled).predict, "", starts_with="a")),
    )
    model = models.exact[0]
    model.predict(starts_with="a")
    table.row(
        "`predict(starts_with=)` after that",
        lambda: call(lambda: [model.predict(p, starts_with=s) for p, s in typed], len(typed)),
    )


def kenlm_files(table: Table, models: Models) -> None:
    warm_up = models.train[:: len(models.train) // 40_000 + 1]
    model, peer = TextLM.load(models.path("k.bin")), models.exact[1]
    model.perplexities(warm_up)
    totals = _batch(table, "`perplexities`, KenLM's probing file", (model, peer), models.test)
    agree("probing", *totals, SAME)
    for job, path in ("probing", "k.bin"), ("8-bit trie", models.path("k.trie")):
        ours, theirs = table.row(
            f"`eval` of KenLM's {job} file",
            lambda path=path: tinyllm(f"eval --model {path} --data test.txt"),
            lambda path=path: query(path, "test.txt"),
        )
        _same_result(job, ours.answer, theirs.answer, SAME)


def stand_in(table: Table, models: Models) -> None:
    write_lines("spoken.txt", speech.spoken(models.train))
    lmplz(4, "spoken.txt", "s.arpa")
    build_binary("s.arpa", "s.bin")
    tinyllm("lm compile --model s.arpa --out s")
    said = speech.spoken(models.test)
    heard, words = speech.acoustic_scores(said[:: len(said) // 60 + 1]), TextLM.load("s").words[2:]
    for job, path in ("compiled", "s"), ("probing", "s.bin"):
        sides = speech.decoder(our_kenlm, path, words), speech.decoder(kenlm, "s.bin", words)
        ours, theirs = table.row(
            f"pyctcdecode, a sentence; {job}",
            *(partial(call, lambda x=x: list(map(x.decode, heard)), len(heard)) for x in sides),
        )
        if ours.answer != theirs.answer:
            sys.exit("the transcripts differ")
    for job, path in ("compiled", "compiled"), ("probing", "k.bin"):
        sides = our_kenlm.Model(models.path(path)), models.exact[1]
        lines = models.test[:: len(models.test) // 10_000 + 1]
        ours, theirs = table.row(
            f"`kenlm.Model.score`; {job}",
            *(partial(call, lambda x=x, y=lines: sum(map(x.score, y)), len(lines)) for x in sides),
        )
        agree("score", ours.answer, theirs.answer, SAME)


def corpus_formats(table: Table, models: Models) -> None:
    from pyarrow import Table as Arrow
    from pyarrow import parquet

    command = f"lm filter --model {models.path('compiled')} --max-ppl 500"
    for copies in 5, 20:  # two sizes, to show that memory does not grow
        records = [{"id": i, "text": text} for i, text in enumerate(models.test * copies)]
        write_lines("d.jsonl", list(map(json.dumps, records)))
        Path("d.jsonl.zst").write_bytes(compressor("d.zst")(Path("d.jsonl").read_bytes()))
        parquet.write_table(Arrow.from_pylist(records), "d.parquet")
        for suffix in "parquet", "jsonl.zst":
            ours, plain = table.row(
                f"`lm filter`, {len(records):,} in `.{suffix}`, against our `.jsonl`",
                lambda x=suffix: tinyllm(f"{command} --data d.{x} --out kept.{x}"),
                lambda: tinyllm(f"{command} --data d.jsonl --out kept.jsonl"),
            )
            agree(suffix, ours.answer["kept"], plain.answer["kept"], 0)


def nltk(table: Table, models: Models) -> None:
    """NLTK has one discount, other padding and no floor, so its numbers cannot be compared."""
    if models.words > MAX_NLTK_WORDS:
        return
    from nltk.lm import KneserNeyInterpolated
    from nltk.lm.preprocessing import padded_everygram_pipeline

    def fit_nltk() -> KneserNeyInterpolated:
        model = KneserNeyInterpolated(3, discount=0.75)
        model.fit(*padded_everygram_pipeline(3, [line.split() for line in models.train]))
        return model

    ours, theirs = table.row(
        "NLTK: train a trigram",
        lambda: call(lambda: TextLM.train(models.train, 3, discount=0.75)),
        lambda: call(fit_nltk),
    )
    words = " ".join(models.test).split()[:32]
    grams = [(words[i : i + 2], words[i + 2]) for i in range(30)]
    table.row(
        "NLTK: score a word",
        lambda: call(lambda: [ours.answer.prob(context, w) for context, w in grams], len(grams)),
        lambda: call(lambda: [theirs.answer.score(w, context) for context, w in grams], len(grams)),
    )
