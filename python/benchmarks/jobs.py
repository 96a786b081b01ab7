"""The rows of the benchmark. Each function works in the current folder, on train.txt and test.txt.

`pipelines` comes first, because it leaves the models that the others query.
"""

import json
import math
import re
from pathlib import Path

import kenlm
import numpy as np
from measure import Ran, Table, agree, call, command, tinyllm, write_lines
from peers import kenlm_program

from tinyllm.infer.spec import NGramDraft, PromptLookupDraft
from tinyllm.lm.ngram import NGramLM
from tinyllm.text import Corpus, TextLM
from tinyllm.text.filter import Rules, filter_corpus

TRAIN = "lm train ngram --n 5 --tokenizer verbatim --train train.txt --out ours"
SAME = 1e-5
# Below this many words, lmplz's discounts depend a little on the order of the lines.
LARGE, SIMILAR = 5_000_000, 1e-3


def lmplz(n: int, text: str, arpa: str, *flags: str, memory: str = "1G") -> Ran:
    options = f"-o {n} -S {memory} -T . --discount_fallback --text {text} --arpa {arpa}".split()
    return command(kenlm_program("lmplz"), *options, *flags)


def build_binary(arpa: str, binary: str) -> Ran:
    return command(kenlm_program("build_binary"), arpa, binary)


def query(model: str, text: str) -> Ran:
    ran = command(kenlm_program("query"), "-v", "summary", model, stdin=text)
    values = map(float, re.findall(r":\t(\S+)\n", ran.answer))
    return ran._replace(answer=dict(zip(["ppl", "ppl_known", "oov", "tokens"], values)))


def same_result(what: str, ours: dict[str, float], theirs: dict[str, float], rel: float) -> None:
    for key, value in theirs.items():
        agree(f"{what}, {key}", ours[key], value, rel if "ppl" in key else 0)


def tolerance(train: list[str]) -> float:
    return SAME if sum(len(line.split()) for line in train) > LARGE else SIMILAR


def pipelines(table: Table, train: list[str], test: list[str]) -> None:
    ours, theirs = table.row(
        "Text to perplexity",
        lambda: tinyllm(TRAIN) + tinyllm("eval --model ours --data test.txt"),
        lambda: (
            lmplz(5, "train.txt", "k.arpa")
            + build_binary("k.arpa", "k.bin")
            + query("k.bin", "test.txt")
        ),
    )
    same_result("our model", ours.answer, theirs.answer, tolerance(train))
    table.row(
        "Text to ARPA",
        lambda: tinyllm(TRAIN) + tinyllm("lm export --model ours --out ours.arpa"),
        lambda: lmplz(5, "train.txt", "k.arpa"),
    )
    same_result("our ARPA in KenLM", ours.answer, query("ours.arpa", "test.txt").answer, SAME)
    table.row(
        "ARPA to compiled",
        lambda: tinyllm("lm compile --model k.arpa --out compiled"),
        lambda: build_binary("k.arpa", "k.bin"),
    )
    compiled, _ = table.row(
        "`eval` of a compiled model",
        lambda: tinyllm("eval --model compiled --data test.txt"),
        lambda: query("k.bin", "test.txt"),
    )
    same_result("lmplz's ARPA here", compiled.answer, theirs.answer, SAME)
    table.row("`lm train` alone", lambda: tinyllm(TRAIN), lambda: lmplz(5, "train.txt", "k.arpa"))


def byte_models(table: Table, train: list[str], test: list[str]) -> None:
    # KenLM needs each byte as a word. Its </s> plays the part of our newline.
    names = [str(byte) for byte in range(256)]
    contents = (line.removeprefix("\ufeff").encode() for line in train)
    write_lines("bytes.txt", [" ".join(map(names.__getitem__, line)) for line in contents])
    table.row(
        "Byte 4-gram: `lm train`",
        lambda: tinyllm("lm train ngram --n 4 --lines --train train.txt --out bytes"),
        lambda: lmplz(4, "bytes.txt", "b.arpa") + build_binary("b.arpa", "b.bin"),
    )
    ours, theirs = table.row(
        "Byte 4-gram: `eval` on its text",
        lambda: tinyllm("eval --model bytes --data train.txt"),
        lambda: query("b.bin", "bytes.txt"),
    )
    same_result("bytes", ours.answer, theirs.answer, SIMILAR)
    lm, data = TextLM.load("bytes").lm, Path("train.txt").read_bytes()
    table.row(
        "Byte 4-gram: `nll`, per million bytes",
        lambda: call(lambda: lm.nll(data)[0], len(data) / 1e6),
    )


def queries(table: Table, train: list[str], test: list[str]) -> None:
    model, peer = TextLM.load("compiled"), kenlm.Model("k.bin")
    # Both sides start with their pages mapped, but have not seen the held-out text.
    warm_up = train[:: len(train) // 40_000 + 1]
    model.perplexities(warm_up), [peer.score(line) for line in warm_up], model.predict()
    ours, theirs = table.row(
        "`perplexities`",
        lambda: call(lambda: model.perplexities(test)),
        lambda: call(lambda: [peer.score(line) for line in test]),
    )
    tokens = np.array([len(line.encode().split()) + 1 for line in test])
    agree("perplexities", -np.log10(ours.answer) @ tokens, math.fsum(theirs.answer), SAME)

    ours, theirs = table.row(
        "`perplexity`, a sentence a call",
        lambda: call(lambda: [model.perplexity(line) for line in test], len(test)),
        lambda: call(lambda: [peer.perplexity(line) for line in test], len(test)),
    )
    agree("perplexity", np.log(ours.answer).sum(), np.log(theirs.answer).sum(), SAME)

    def state_after(words: list[str]) -> kenlm.State:
        state = kenlm.State()
        peer.NullContextWrite(state)
        for word in words:
            peer.BaseScore(state, word, state := kenlm.State())
        return state

    lm, vocabulary, scratch = model.lm, model.tokenizer.names(), kenlm.State()
    some = test[:: len(test) // 5000 + 1]
    long = [line.split() for line in some if len(line.split()) > 8]
    histories = [words[:8][-4:] for words in long[:: len(long) // (5 * table.repeats) + 1]]
    for_us = iter([model.tokenizer.context(" ".join(words)) for words in histories * 2])
    for_them = iter([state_after(words) for words in histories * 2])
    ours, theirs = table.row(
        "`logprobs`, a new context",
        lambda: call(lambda: [lm.logprobs(next(for_us)).sum() for _ in range(4)], 4),
        lambda: call(
            lambda: [
                sum(peer.BaseScore(state, word, scratch) for word in vocabulary)
                for _, state in zip(range(4), for_them)
            ],
            4,
        ),
    )
    agree("logprobs", sum(ours.answer) / math.log(10), sum(theirs.answer), SAME)

    words = [word for line in some for word in line.split(" ") if word][:5000]
    ids = model.tokenizer.context(" ".join(words))
    contexts = [model.tokenizer.context(" ".join(history)) for history in histories]
    states = list(map(state_after, histories))
    for context in contexts:
        lm.prob(context, 0)
    ours, theirs = table.row(
        "`prob`, a history asked before",
        lambda: call(
            lambda: [lm.prob(c, w) for c in contexts for w in ids], len(contexts) * len(ids)
        ),
        lambda: call(
            lambda: [peer.BaseScore(s, w, scratch) for s in states for w in words],
            len(states) * len(words),
        ),
    )
    agree("prob", np.log10(ours.answer).sum(), math.fsum(theirs.answer), SAME)

    table.row(
        "Open a compiled model, score a line",
        lambda: call(lambda: TextLM.load("compiled").perplexity(test[0])),
        lambda: call(lambda: kenlm.Model("k.bin").perplexity(test[0])),
    )
    write_lines("line.txt", test[:1])
    table.row(
        "The same as a command",
        lambda: tinyllm("lm score --model compiled --data line.txt"),
        lambda: query("k.bin", "line.txt"),
    )


def fitting(table: Table, train: list[str], test: list[str]) -> None:
    id_of: dict[str, int] = {}
    sequences = [[id_of.setdefault(w, len(id_of)) for w in line.split()] for line in train]
    table.row("`fit` from lists of word ids", lambda: call(lambda: NGramLM(5).fit(sequences)))
    flat = [token % 50_000 for sequence in sequences[:20_000] for token in sequence]
    prompts = [flat[start : start + 200] for start in range(0, len(flat) - 200, 200)][:300]

    def draft() -> None:
        for prompt in prompts:
            lm = NGramLM(3, vocab_size=50_000)
            lm.fit([prompt])
            lm.logprobs(prompt)

    table.row("Fit a 200-token trigram, one `logprobs`", lambda: call(draft, len(prompts)))


def uses(table: Table, train: list[str], test: list[str]) -> None:
    model, letters = TextLM.load("compiled"), TextLM.train(["\n".join(train)], 4, tokenizer="bytes")
    prompts = [line[:30] for line in test[:100]]
    table.row("`predict`", lambda: call(lambda: [model.predict(p) for p in prompts], len(prompts)))
    table.row("`generate`, per byte", lambda: call(lambda: letters.generate("The", 30_000), 30_000))
    context, rng = list("\n".join(test).encode()[:10_000]), np.random.default_rng(0)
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

    documents = test * 5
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
        lambda: call(lambda: [str(model.explain(line)) for line in test[:100]], len(prompts)),
    )


def pruning(table: Table, train: list[str], test: list[str]) -> None:
    for limits in "0 1 1", "1 1 2":
        table.row(
            f"Text to ARPA, `--prune {limits}`",
            lambda x=limits: (
                tinyllm(TRAIN) + tinyllm(f"lm export --model ours --out p.arpa --prune {x}")
            ),
            lambda x=limits: lmplz(5, "train.txt", "kp.arpa", "--prune", *x.split()),
        )
        ours = tinyllm("eval --model p.arpa --data test.txt").answer
        same_result("pruned", ours, query("kp.arpa", "test.txt").answer, tolerance(train))


def against_nltk(table: Table, train: list[str], test: list[str]) -> None:
    """NLTK has one discount, other padding and no floor, so its numbers cannot be compared."""
    from nltk.lm import KneserNeyInterpolated
    from nltk.lm.preprocessing import padded_everygram_pipeline

    def fit_nltk() -> KneserNeyInterpolated:
        model = KneserNeyInterpolated(3, discount=0.75)
        model.fit(*padded_everygram_pipeline(3, [line.split() for line in train]))
        return model

    ours, theirs = table.row(
        "NLTK: train a trigram",
        lambda: call(lambda: TextLM.train(train, 3, discount=0.75)),
        lambda: call(fit_nltk),
    )
    words = " ".join(test).split()[:32]
    grams = [(words[i : i + 2], words[i + 2]) for i in range(30)]
    table.row(
        "NLTK: score a word",
        lambda: call(lambda: [ours.answer.prob(context, w) for context, w in grams], len(grams)),
        lambda: call(lambda: [theirs.answer.score(w, context) for context, w in grams], len(grams)),
    )
