from collections import Counter

import pytest

from tinyllm.text import TextLM

HAND = ["a b c", "a b a b", "c a b c"]


def plain_counts(lines, k):
    padded = [["<s>", *line.split(), "</s>"] for line in lines]
    grams = (" ".join(words[i : i + k]) for words in padded for i in range(len(words) - k + 1))
    return Counter(gram for gram in grams if gram != "<s>")


@pytest.mark.parametrize("k", [1, 2, 3])
def test_counts_equal_a_plain_count(k, babble, storage, tinyllm):
    lines = babble(k, 60)
    model, expected = TextLM.train(lines, 3), plain_counts(lines, k)
    assert {gram: model.count(gram) for gram in expected} == expected
    assert {gram: model.count(gram.split()) for gram in expected} == expected
    everything = model.most_common(k, None)
    assert dict(everything) == expected
    assert [count for _, count in everything] == sorted(expected.values(), reverse=True)
    assert model.most_common(k, 4) == everything[:4]
    model.save("m")
    for flag, listed in ("", everything), ("--top 4", everything[:4]):
        last = tinyllm(f"lm counts --model m --n {k} {flag}")
        assert tinyllm.lines == [f"{gram}\t{count}" for gram, count in listed]
        assert (last["listed"], last["grams"]) == (len(listed), len(expected))


def test_the_corners_of_count():
    model = TextLM.train([*HAND, "A rare"], 2, lowercase=True, min_count=2)
    asked = "<s>", "A B", "c\n", "b b", "rare", "a rare", "a <unk>"
    assert [model.count(gram) for gram in asked] == [4, 4, 2, 0, 0, 0, 1]
    for gram, reason in (
        ("", "is 0"),
        ("a b c", "is 3"),
        ("a\nb", "end of a line"),
        (5, "one string"),
    ):
        with pytest.raises(ValueError, match=reason):
            model.count(gram)
    with pytest.raises(ValueError, match="no count of <s>"):
        TextLM.train(HAND, 1).count("<s>")
    with pytest.raises(ValueError, match="needs counts"):
        model.pruned([0, 1]).most_common()


def test_grams_of_bytes_stay_on_their_line(tinyllm, write):
    tinyllm.train(write("t.txt", b"\t\n\t\n\\n\xff"), n=2)
    tinyllm("lm counts --model m --n 2")
    assert tinyllm.lines[0] == "\\t\\n\t2"
    assert {"<s>\\t\t1", "\\\\n\t1", "n\\xff\t1"} < set(tinyllm.lines)
    assert TextLM.load("m").most_common(2, 1) == [("\t\n", 2)]
    assert TextLM.load("m").count(b"n\xff") == 1
    assert "from 1 to 2" in tinyllm.fails("lm counts --model m --n 3")
