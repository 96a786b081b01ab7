"""A folder or a pattern stands for its files."""

import os
import tarfile
from pathlib import Path

import pytest

from tinyllm.text import Corpus, TextLM


@pytest.fixture
def tree():
    def make(*names):
        for name in names:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text('{"text": "a b"}\n' if ".jsonl" in name else "a b\n")

    return make


def listed(*paths, **how):
    return [Path(file.path).as_posix() for file in Corpus(*paths, **how).files]


def test_sorted_and_without_hidden_files(tree):
    tree("d[1]/b.txt", "d[1]/a/z.txt", "d[1]/a/y.md", "d[1]/.hidden", "d[1]/.git/x.txt", "e*.txt")
    os.symlink("..", "d[1]/a/loop")
    assert listed("d[1]") == ["d[1]/a/y.md", "d[1]/a/z.txt", "d[1]/b.txt"]
    os.remove("d[1]/a/loop")
    assert listed("d*/**/*.txt", "e*.txt") == ["d[1]/a/z.txt", "d[1]/b.txt", "e*.txt"]
    assert listed("d*/**") == listed("d[1]")
    assert listed("d[1]/.hidden") == ["d[1]/.hidden"]


def test_nothing_to_read_is_refused(tree):
    tree("d/.only")
    for path, reason in ("d", "no files"), ("d/*.txt", "no file matches"):
        with pytest.raises(ValueError, match=reason):
            Corpus(path)


def test_a_mixed_folder_is_refused_with_a_pattern_that_works(tree):
    records = ["data/a.jsonl", "data/en/b.jsonl", "data/en/c.jsonl.json"]
    tree("data/README.md", *records)
    for given in "data", "da*", "data/**":
        with pytest.raises(ValueError, match=r"such as data.README\.md") as error:
            Corpus(given, field="text")
        assert sorted(listed(*str(error.value).split("'")[1::2])) == records
    assert len(listed("data", plain=True)) == 4
    TextLM.train(["a"], 1).save("m")
    with pytest.raises(ValueError, match="seems to hold a model"):
        Corpus("m")


def test_outputs_mirror_the_tree_and_are_never_inputs(tree, tinyllm):
    tree("web/en/part.txt", "web/de/x/part.txt")
    TextLM.train(["a b"], 2).save("m")

    def written(data, out):
        tinyllm(f"lm filter --model m --max-ppl 9 --data {data} --out {out}/")
        return sorted(x.relative_to(out).as_posix() for x in Path(out).rglob("*") if x.is_file())

    both = ["de/x/part.txt", "en/part.txt"]
    assert written("web", "a") == written("web/**/*.txt", "b") == both
    assert written("web/en/part.txt web/de/x/part.txt", "c") == both
    assert written("web/de", "d") == ["x/part.txt"]
    for out, reason in (
        ("web/", "also an input"),
        ("web/kept/", "lies in"),
        ("web/k.txt", "lies in"),
    ):
        assert reason in tinyllm.fails(f"lm filter --model m --max-ppl 9 --data web --out {out}")
    assert "lies in" in tinyllm.fails("lm index --train web --out web/index")
    assert sorted(os.listdir("web")) == ["de", "en"]


def test_the_advised_pattern_has_the_case_of_the_names(tree):
    tree("d/a.jsonl.gz", "d/B.JSONL", "d/notes.txt")
    with pytest.raises(ValueError, match=r"\*\.JSONL' 'd/\*\*/\*\.jsonl\.gz'"):
        Corpus("d")


def test_spanish_is_not_taken_for_a_tar_file(write):
    text = "a " * 125 + " va a gustar mucho"
    assert text[257:263] == "ustar "
    assert TextLM.train(Corpus(write("es.txt", text)), 1).count("gustar") == 1


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_tar_file_is_known_under_any_name(form, write):
    with tarfile.open("archive.txt", "w", format=form) as archive:
        archive.add(write("a.txt", "a b"))
    with pytest.raises(ValueError, match="tar files cannot be read"):
        Corpus("archive.txt")
