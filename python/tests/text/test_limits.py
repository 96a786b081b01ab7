from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tinyllm.text import Corpus, TextLM
from tinyllm.text.limits import Limits
from tinyllm.text.tokenizer import Options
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
    assert tinyllm.train(f"- --tokenizer words --memory 200M {flags}", stdin=stdin) == expected

    limits = Limits("v.txt" if only else None, top, least)
    TextLM.train(iter(prose), 3, **vars(limits)).save("python")
    parts = Corpus(write("1.txt", prose[:9]), write("2.txt", []), write("3.txt", prose[9:]))
    with ThreadPoolExecutor(2) as workers:
        tokenizer = new_tokenizer("words", Options())
        train_to_directory(parts, "shared", 3, tokenizer, executor=workers, limits=limits)
    assert tinyllm.files("python") == tinyllm.files("shared") == expected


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
    monkeypatch.setattr("tinyllm.memory.Budget.vocabulary", 5000)
    write("t.txt", [f"a w{i}" for i in range(100)])
    assert "outgrown" in tinyllm.train_fails("t.txt --tokenizer words")
    tinyllm.train(f"t.txt --tokenizer words --vocab {write('v.txt', ['a'])}")


def test_compare_takes_limits(tinyllm, write, prose):
    write("t.txt", prose[:20]), write("d.txt", prose[20:])
    rows = tinyllm("lm compare --train t.txt --data d.txt --tokenizer words --n 2 --max-vocab 9")
    expected = TextLM.train(prose[:20], 2, max_vocab=9).evaluate(prose[20:])["ppl"]
    assert rows["results"][-1]["ppl"] == pytest.approx(expected, rel=1e-12, abs=0)


def test_refusals(tinyllm, write):
    write("t.txt", ["a b"]), write("upper.txt", ["A AH"]), write("empty.txt", ["", "<s>"])
    assert "for words, verbatim and chars" in tinyllm.train_fails("t.txt --min-count 2")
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
