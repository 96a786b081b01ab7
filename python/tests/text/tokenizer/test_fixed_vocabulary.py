import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tinyllm.text import Corpus, TextLM
from tinyllm.text.tokenizer.base import Options
from tinyllm.text.tokenizer.fixed_vocabulary import Limits
from tinyllm.text.training import new_tokenizer, train_to_directory


@pytest.mark.parametrize(
    ("flags", "top", "least", "only"),
    [
        ("--max-vocab 20", 20, 1, None),
        ("--max-vocab 9999", None, 1, None),
        ("--min-count 3", None, 3, None),
        ("--vocab v.txt", None, 1, 50),
        ("--vocab v.txt --max-vocab 30 --min-count 2", 30, 2, 50),
    ],
)
def test_it_equals_training_on_rewritten_text(
    flags, top, least, only, prose, tinyllm, write, chunking, spilling
):
    counts = Counter(" ".join(prose).split())
    words = sorted(counts)[:only]
    write(
        "v.txt",
        [f"{word}\tF OW N Z" for word in words] + ["", f"  {words[0]} again", "<s>", "<unk>"],
    )
    ranked = [word for word, count in counts.most_common() if word in words and count >= least]
    rewritten = [
        " ".join(w if w in ranked[:top] else "<unk>" for w in line.split()) for line in prose
    ]
    expected = tinyllm.train(write("rewritten.txt", rewritten) + " --tokenizer words")
    spilling()
    stdin = "\n".join(prose).encode()
    limited = tinyllm.train(f"- --tokenizer words --memory 200M {flags}", stdin=stdin)
    tokens = " ".join(rewritten).split()
    assert tinyllm.last["unk_share"] == tokens.count("<unk>") / len(tokens)
    config = json.loads(limited["config.json"])
    assert bool(config.pop("limited_by", None)) == ("<unk>" in tokens)
    assert config == json.loads(expected["config.json"])
    assert limited | {"config.json": None} == expected | {"config.json": None}

    limits = Limits("v.txt" if only else None, top, least)
    TextLM.train(iter(prose), 3, **vars(limits)).save("python")
    parts = Corpus(write("1.txt", prose[:9]), write("2.txt", []), write("3.txt", prose[9:]))
    with ThreadPoolExecutor(2) as workers:
        tokenizer = new_tokenizer("words", Options())
        train_to_directory(parts, "shared", 3, tokenizer, executor=workers, limits=limits)
    assert tinyllm.files("python") == tinyllm.files("shared") == limited


def test_listed_words_that_never_occur_are_in_the_vocabulary():
    model = TextLM.train(["b x a"], 1, discount=0.5, vocab=["Z", "A", "B", "#"], lowercase=True)
    assert model.words == ("</s>", "<unk>", "b", "a", "z", "#")
    assert model.prob("", "z") == 4 * 0.5 / 6 / 4  # four tokens give up 1/2 each, and V is 6
    assert model.pruned([0]).words == model.words
    assert "z" in model and "x" not in model
    assert TextLM.train(["b x a"], 1, vocab=["z", "a\xa0b x"], min_count=1).words[2:] == ("a",)


def test_a_list_of_characters_always_has_the_space():
    assert TextLM.train(["ab c"], 2, tokenizer="chars", vocab=["c", "<space>", "a"]).words[2:] == (
        "a",
        " ",
        "c",
    )


def test_unlisted_words_take_no_memory(tinyllm, write, monkeypatch):
    monkeypatch.setattr("tinyllm.common.memory.Budget.vocabulary", 5000)
    write("t.txt", [f"a w{i}" for i in range(100)])
    assert "outgrown" in tinyllm.train_fails("t.txt --tokenizer words")
    tinyllm.train(f"t.txt --tokenizer words --vocab {write('v.txt', ['a'])}")


def test_compare_takes_limits(tinyllm, write, prose):
    write("t.txt", prose[:20]), write("d.txt", prose[20:])
    rows = tinyllm("lm compare --train t.txt --data d.txt --tokenizer words --n 2 --max-vocab 9")
    expected = TextLM.train(prose[:20], 2, max_vocab=9).evaluate(prose[20:])["ppl"]
    assert rows["results"][-1]["ppl"] == pytest.approx(expected, rel=1e-12, abs=0)


def test_refusals(tinyllm, write):
    write("t.txt", ["a b"]), write("upper.txt", ["A AH", "B B"]), write("empty.txt", ["", "<s>"])
    assert "for words, verbatim, letters and chars" in tinyllm.train_fails("t.txt --min-count 2")
    start = "t.txt --tokenizer words --vocab"
    assert "--lowercase" in tinyllm.train_fails(f"{start} upper.txt")
    assert "lists no word" in tinyllm.train_fails(f"{start} empty.txt")
    assert "No such file" in tinyllm.train_fails(f"{start} missing.txt")
    assert "lower --min-count" in tinyllm.train_fails("t.txt --tokenizer words --min-count 2")
    assert "only once" in tinyllm.train_fails("- --tokenizer words --vocab -")
    with pytest.raises(ValueError, match="max_vocab"):
        TextLM.train(["a"], 2, max_vocab=0)
    model = TextLM.train(["A"], 2, vocab=Path("upper.txt"))
    with pytest.raises(ValueError, match="also an input"):
        model.export("upper.txt")


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        (lambda words: [f"{word.upper()} AH" for word in words], "pass --lowercase"),
        (lambda words: [f"  {i} {word}" for i, word in enumerate(words)], "begin with numbers"),
        (lambda words: [" ".join(words)], "give each word a line"),
    ],
)
def test_a_list_that_leaves_out_nearly_all_the_text_is_refused(
    entries, cause, prose, tinyllm, write
):
    words = sorted(set(" ".join(prose).lower().split()))
    write("t.txt", [line.lower() + " 1" * (i == 0) for i, line in enumerate(prose)])
    start = "t.txt --tokenizer words --vocab"
    assert cause in tinyllm.train_fails(f"{start} {write('v.txt', entries(words))}")
    tinyllm.train(f"{start} {write('v.txt', words[::4])}")


def test_a_list_of_capitals_does_not_pass_for_the_spaces_that_it_adds():
    with pytest.raises(ValueError, match="leaves out 100%"):
        TextLM.train(["a b c"], 2, tokenizer="chars", vocab=["A", "B", "C"])


@pytest.mark.parametrize("strip_punctuation", [False, True])
def test_entries_of_kaldi_and_of_lexicons_that_are_no_words(strip_punctuation):
    entries = ["<eps> 0", "the 1", "the(2) DH IY", "unseen 3", "#0 7", "#1 8", "<s> 9", "</s> 10"]
    model = TextLM.train(["the the"], 2, vocab=entries, strip_punctuation=strip_punctuation)
    assert model.words[2:] == ("the", "unseen")
    assert TextLM.train(["the #1 the(2)"], 2, vocab=entries).words[2:5] == ("the", "#1", "the(2)")


def test_a_list_of_characters_keeps_other_spaces(write):
    write("v.txt", ["a", "\u3000", "\xa0 7"])
    model = TextLM.train(["a\u3000a\xa0a"], 2, tokenizer="chars", vocab="v.txt")
    assert model.words[2:] == ("a", "\u3000", "\xa0", " ")


def test_a_text_of_nothing_but_unk():
    with pytest.raises(ValueError, match="holds only <unk>"):
        TextLM.train(["<unk>"], 2, max_vocab=5)


@pytest.mark.parametrize("limit", ["--min-count 3", "--max-vocab 1"])
def test_models_that_were_limited_by_frequency_do_not_merge(limit, tinyllm, write):
    for name, text in ("a", "a a a b b"), ("b", "b b b a a"):
        tinyllm.train(f"{write('t.txt', [text])} --tokenizer words {limit}", out=name)
    TextLM.load("a").save("again")
    for first in "a", "again":
        assert "one shared --vocab" in tinyllm.fails(f"lm merge {first} b --out both")
    assert not Path("both").exists()


def test_models_merge_if_no_word_that_one_has_was_unk_to_another(tinyllm, write):
    write("t.txt", ["a b c <unk>"]), write("ab.txt", ["a", "b"]), write("a.txt", ["a"])
    for name, flags in ("all", ""), ("ab", "--vocab ab.txt"), ("a", "--vocab a.txt"):
        tinyllm.train(f"t.txt --tokenizer words {flags}", out=name)
    tinyllm("lm merge all all --out typed")
    tinyllm("lm merge ab ab --out twice")
    assert TextLM.load("twice").count("<unk>") == 4
    for models in "a ab", "all ab", "twice all":
        assert "one shared --vocab" in tinyllm.fails(f"lm merge {models} --out never")


def test_shards_merge_although_only_one_holds_a_listed_word_of_a_skipped_form(tinyllm):
    listed, shards = ["see", "a", "b", "ls(1)"], ["see ls(1) a x", "see a b y"]
    for name, shard in zip("ab", shards):
        TextLM.train([shard], 2, vocab=listed).save(name)
    tinyllm("lm merge a b --out both")
    whole = TextLM.train(shards, 2, vocab=listed)
    assert dict(TextLM.load("both").most_common(2, None)) == dict(whole.most_common(2, None))
