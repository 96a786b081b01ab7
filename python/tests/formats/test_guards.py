"""What may replace a model, and what is there after a save is killed or meets another process."""

import itertools
import multiprocessing
import os
import shutil
import signal
import stat
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tinyllm.lm.ngram import NGramLM
from tinyllm.text import Corpus, TextLM
from tinyllm.text.filter import Rules, filter_corpus

# The texts have as many words, so that a mixture of their models would fit together.
TEXTS = {"old": ["a b c", "a b"], "new": ["c c b a"], "rival": ["b a a c", "b"]}

REFUSED = "counts|also an input"

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals and modes")

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture(autouse=True)
def models(in_a_scratch_folder, write):
    """Each is also saved under its name, beside its text."""
    models = {name: TextLM.train(lines, 2) for name, lines in TEXTS.items()}
    for name, model in models.items():
        model.save(name)
        write(f"{name}.txt", TEXTS[name])
    return models


def visible(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}


def scores(model):
    return model.perplexities(["a b c", "c b a", "b a a"]).tolist()


DERIVED = {
    "pruned": lambda model: model.pruned([0, 1]),
    "shrunk": lambda model: model.pruned(max_grams=30),
    "tuned": lambda model: model.tuned(Corpus("dev.txt")),
}


@pytest.fixture
def model(babble, write):
    write("dev.txt", babble(1, 10))
    return TextLM.train(Corpus(write("train.txt", babble(0, 40))), 2)


@pytest.mark.parametrize("source", ["old", "new"])
def test_python_replaces_counts_only_by_counts(source):
    model, before = TextLM.load(source), visible("old")
    with pytest.raises(ValueError, match=REFUSED):
        model.compile("old")
    with pytest.raises(ValueError, match=REFUSED):
        model.pruned([0, 1]).compile("old")
    with pytest.raises(ValueError, match=REFUSED):
        model.export("old/model.safetensors")
    with pytest.raises(ValueError, match=REFUSED):
        filter_corpus(model, Corpus("new.txt"), "old/model.safetensors", Rules(buckets=True))
    assert visible("old") == before


@pytest.mark.parametrize(
    "command",
    [
        "lm compile --model new --out old",
        "lm export --model new --out old/model.safetensors",
        "lm export --model new --out old/bare",
        "lm filter --model new --data new.txt --buckets --out old/model.safetensors",
        "lm filter --model new --data new.txt --max-ppl 1 --out kept --rejected old/bare",
        "generate --model new --out old/model.safetensors",
    ],
)
def test_commands_replace_counts_only_by_counts(command, tinyllm):
    shutil.copy("old/model.safetensors", "old/bare")
    before = visible("old")
    assert "counts" in tinyllm.fails(command)
    assert visible("old") == before


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("old", "old/config.json"),
        ("old", "old/model.words.txt"),
        ("compiled", "compiled/model.tables"),
        ("m.arpa", "m.arpa"),
    ],
)
def test_a_model_is_not_replaced_by_its_own_export(source, target, models):
    models["old"].compile("compiled")
    models["old"].export("m.arpa")
    before = Path(target).read_bytes()
    with pytest.raises(ValueError, match=REFUSED):
        TextLM.load(source).export(target)
    assert Path(target).read_bytes() == before


def test_what_loses_no_counts_is_allowed(models):
    for name in "old", "new":
        models[name].compile("m")
        models[name].export("m.arpa")
    assert scores(TextLM.load("m")) == scores(models["new"])
    models["new"].save("m")
    models["old"].save("m")
    TextLM.load("m").save("m")
    assert visible("m") == visible("old")


@posix
@pytest.mark.parametrize(
    "command",
    [
        "lm train ngram --n 2 --tokenizer words --train {}.txt --out m",
        "lm compile --model {} --out m",
        "lm merge {} --out m",
    ],
)
def test_replaced_files_keep_their_modes(command, tinyllm):
    tinyllm(command.format("old"))
    modes = dict(zip(sorted(Path("m").glob("[!.]*")), [0o640, 0o600, 0o600], strict=True))
    for path, mode in modes.items():
        path.chmod(mode)
    tinyllm(command.format("new"))
    assert {path: stat.S_IMODE(path.stat().st_mode) for path in modes} == modes


def started(job, event=None, step=None, action=None):
    """A process that runs `job`, and calls `action` just before one of its audit events."""
    steps = itertools.count()

    def run():
        sys.addaudithook(lambda name, _: name == event and next(steps) == step and action())
        job()

    process = multiprocessing.get_context("fork").Process(target=run, daemon=True)
    process.start()
    return process


def overtaken(job, event, step, rival):
    """Hold `job` at a step while `rival` runs. Their exit codes, or None without such a step."""
    held, released = (multiprocessing.get_context("fork").Event() for _ in range(2))
    first = started(job, event, step, lambda: (held.set(), released.wait()))
    while first.is_alive() and not held.wait(0.005):
        pass
    if not held.is_set():
        return None
    second = started(rival)
    second.join(0.1)  # it may be waiting for the first
    released.set()
    first.join()
    second.join()
    return first.exitcode, second.exitcode


def reset(model, how):
    shutil.rmtree("m", ignore_errors=True)
    getattr(model, how)("m")


@posix
@pytest.mark.parametrize("how", ["save", "compile"])
def test_two_saves_at_once_leave_one_whole_model(how, models):
    names = "new", "rival"
    first, second = (lambda name=name: getattr(models[name], how)("m") for name in names)
    for step in itertools.count():
        reset(models["old"], how)
        if not (codes := overtaken(first, "os.rename", step, second)):
            break
        saved = [scores(models[name]) for name, code in zip(names, codes) if code == 0]
        assert scores(TextLM.load("m")) in saved
    assert step > 0


@posix
@pytest.mark.parametrize("how", ["save", "compile"])
def test_a_load_during_a_save_never_mixes_two_models(how, models):
    def load():
        with suppress(ValueError, OSError):
            assert scores(TextLM.load("m")) in [scores(models["old"]), scores(models["new"])]

    def save():
        getattr(models["new"], how)("m")

    for held, event, rival in (load, "open", save), (save, "os.rename", load):
        for step in itertools.count():
            reset(models["old"], how)
            if not (codes := overtaken(held, event, step, rival)):
                break
            assert codes == (0, 0)
            assert scores(TextLM.load("m")) == scores(models["new"])
        assert step > 0


def killed_saves(models, how):
    """Stops once for each rename of a save over the old model, having killed the save there."""
    for step in itertools.count():
        reset(models["old"], how)
        process = started(
            lambda: getattr(models["new"], how)("m"),
            "os.rename",
            step,
            lambda: os.kill(os.getpid(), signal.SIGKILL),
        )
        process.join()
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
        yield
    assert step > 0


@posix
@pytest.mark.parametrize("how", ["save", "compile"])
def test_a_load_after_a_killed_save_gives_one_whole_model(how, models):
    for name in "old", "new":
        getattr(models[name], how)(f"whole-{name}")
    for _ in killed_saves(models, how):
        assert scores(TextLM.load("m")) in [scores(models["old"]), scores(models["new"])]
        assert visible("m") in [visible("whole-old"), visible("whole-new")]


@posix
def test_a_save_after_a_killed_save_still_guards_the_counts(models):
    for _ in killed_saves(models, "save"):
        with pytest.raises(ValueError, match="counts"):
            models["rival"].compile("m")
        models["rival"].save("m")
        assert visible("m") == visible("rival")
        assert scores(TextLM.load("m")) == scores(models["rival"])


def test_a_users_own_file_under_one_of_our_names_is_kept(write):
    os.mkdir("mine")
    write("mine/model.words.txt", "my list\n")
    with pytest.raises(ValueError, match="not an n-gram model's"):
        TextLM.train(["a"], 1).save("mine")
    TextLM.train(["a"], 1).save("ours")
    with pytest.raises(ValueError, match="also an input"):
        TextLM.train(Corpus("ours/model.words.txt"), 1, tokenizer="bytes").save("ours")
    with pytest.raises(ValueError, match="names a directory"):
        TextLM.train(["a"], 1).export(write("notes", "mine") + "/")


@pytest.mark.parametrize("how", DERIVED)
def test_a_derived_model_never_replaces_its_texts(model, how):
    derived = DERIVED[how](model)
    for text in ["train.txt", "dev.txt"] if how == "tuned" else ["train.txt"]:
        before = Path(text).read_bytes()
        with pytest.raises(ValueError, match="also an input"):
            derived.export(text)
        assert Path(text).read_bytes() == before


@pytest.mark.parametrize("name", ["bytes", "words", "checked"])
def test_the_module_never_saves_over_a_directorys_counts(name, fitted, course):
    """The first two come from release 0.1.0, which gave its counts no checksum."""
    path = Path(shutil.copytree(course / "fixtures/models" / name, "m"), "model.safetensors")
    before = path.read_bytes()
    with pytest.raises(ValueError, match="part of a model directory"):
        fitted([[0, 1]], 2).save(path)
    assert path.read_bytes() == before
    assert NGramLM.load(path).vocab_size == TextLM.load("m").lm.vocab_size
