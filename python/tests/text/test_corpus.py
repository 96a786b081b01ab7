"""Names of files, and tables, are not taken for the texts that they hold."""

import glob
import os

import pytest

from tinyllm.text import TextLM
from tinyllm.text.phrases.index import PhraseIndex


@pytest.fixture(params=["words", "bytes", "scores", "evaluate", "tuned", "build", "overlap"])
def call(request):
    model, index = TextLM.train(["a b"], 2), PhraseIndex.build(["a b"], "index")
    return {
        "words": lambda texts: TextLM.train(texts, 2),
        "bytes": lambda texts: TextLM.train(texts, 2, tokenizer="bytes"),
        "scores": model.scores,
        "evaluate": model.evaluate,
        "tuned": model.tuned,
        "build": lambda texts: PhraseIndex.build(texts, "other"),
        "overlap": index.overlap,
    }[request.param]


def test_names_of_files_are_refused(call, write):
    names = [write("a.txt", "a"), write("a b.jsonl.gz", "b")]
    for texts in names, names[:1], tuple(names), glob.iglob("*.txt"):
        with pytest.raises(ValueError, match=r"such as 'a\.txt'.*Corpus\(\*paths\)"):
            call(texts)


def test_a_dict_of_columns_is_refused(call):
    with pytest.raises(ValueError, match=r"a table .*'id', 'text'.*Corpus\(path\)"):
        call({"id": [1, 2], "text": ["a", "b"]})


@pytest.mark.parametrize("kind", [list, tuple, iter, dict.fromkeys])
@pytest.mark.parametrize(
    "texts", [["a.txt", "b.txt"], ["a.txt", "bare"], ["bare"], ["folder.d"], ["\0.txt"], []]
)
def test_texts_that_only_resemble_names_are_all_read(texts, kind, write):
    write("a.txt", "a")
    write("bare", "a")
    os.mkdir("folder.d")
    model = TextLM.train(["a"], 1, tokenizer="bytes")
    assert model.scores(kind(texts)).tokens.tolist() == list(map(len, texts))


def test_prose_is_not_looked_for_on_the_disk(monkeypatch):
    model = TextLM.train(["a"], 1)
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "isfile", pytest.fail)
        model.scores(["It ends.", "a.txt"])


@pytest.mark.parametrize("sounds", [["AH"], ["AH", "EY"]])
def test_a_lexicon_is_no_table(sounds):
    lexicon = {"a": sounds, "b": ["B"]}
    assert TextLM.train(["a b c"], 1, vocab=lexicon).words[2:] == ("a", "b")
