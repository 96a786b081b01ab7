"""The rows for jobs that KenLM does not have."""

import json
from functools import partial
from pathlib import Path

import numpy as np
from measure import Table, agree, call, tinyllm, write_lines
from models import TRAIN, Models

from tinyllm.files.compression import compressor
from tinyllm.infer.spec import NGramDraft, PromptLookupDraft
from tinyllm.lm.ngram import NGramLM
from tinyllm.text import Corpus, TextLM
from tinyllm.text.filter import Rules, filter_corpus

MAX_NLTK_WORDS = 200_000


def small_models(table: Table, models: Models) -> None:
    """Models of the size that a learner makes, or that the course's zoo loads."""
    text = "\n".join(models.train[-20_000:]).encode()
    lines = [list(line) for line in text[:2000].splitlines()]
    lm, asked = NGramLM(4, vocab_size=256), list(text[2000:3000])
    grams = [(asked[max(t - 3, 0) : t], token) for t, token in enumerate(asked)]
    table.row("2 KB, order 4: `fit`", lambda: call(lambda: [lm.fit(lines) for _ in range(9)], 9))
    table.row("2 KB: `prob`", lambda: call(lambda: [lm.prob(*gram) for gram in grams], len(grams)))
    table.row(
        "2 KB: `logprobs`", lambda: call(lambda: [lm.logprobs(h) for h, _ in grams], len(grams))
    )
    sentences = [asked[start : start + 40] for start in range(0, len(asked), 40)]
    table.row(
        "2 KB: `nll` of 40 ids", lambda: call(lambda: list(map(lm.nll, sentences)), len(sentences))
    )
    table.row("2 KB: `nll_batch` of 1,000 ids", lambda: call(lambda: lm.nll_batch(sentences)))
    lm.save("small.safetensors")
    table.row("2 KB: `load`", lambda: call(lambda: NGramLM.load("small.safetensors")))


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


def refining(table: Table, models: Models) -> None:
    trained, compiled = models.path("ours"), models.path("compiled")
    write_lines("dev.txt", models.test[::10])
    write_lines("other.txt", [line for i, line in enumerate(models.test) if i % 10])
    tinyllm("lm train ngram --n 5 --tokenizer verbatim --train other.txt --out other")
    size = sum(models.exact[0].lm.tables.sizes) // 5
    for job, arguments in {
        "`lm mix`, with a model a tenth as large": f"mix {trained} other --tune dev.txt",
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
