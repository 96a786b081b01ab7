"""Whatever the manual names has a docstring for `help()`, and shows what it is."""

import inspect
from importlib import import_module

import pytest

from tinyllm.text import Corpus, TextLM
from tinyllm.text.converting import compile_model

PUBLIC = {
    "lm.ngram": "NGramLM",
    "lm.baselines": "add_delta maximum_likelihood",
    "lm.smoothers": "absolute_discounting linear_interpolation original_kneser_ney",
    "text": "Corpus PhraseIndex TextLM",
    "text.compare": "compare",
    "text.converting": "compile_model export_model",
    "text.filter": "Rules filter_corpus",
    "text.merging": "merge",
    "text.scoring": "Scores",
    "text.tokenizer": "Options",
    "text.training": "new_tokenizer train_to_directory",
    "infer.spec": "NGramDraft PromptLookupDraft",
    "info.ppl": "NLLAccumulator perplexity",
    "io.safetensors": "load_safetensors read_header save_safetensors",
    "io.tokens": "open_tokens read_tokens_header",
    "prob.mle": "ney_discount",
    "kenlm": "Config Model State",
    "parallel": "max_threads",
}


@pytest.mark.parametrize("module", PUBLIC)
def test_every_public_class_and_method_has_a_docstring(module):
    undocumented = []
    for name in PUBLIC[module].split():
        thing = getattr(import_module(f"tinyllm.{module}"), name)
        members = vars(thing).items() if inspect.isclass(thing) else []
        methods = [
            (f"{name}.{key}", member)
            for key, member in members
            if key.isidentifier() and not key.startswith("_") and "mutmut" not in key
            if inspect.isroutine(member) or isinstance(member, property)
        ]
        undocumented += [key for key, member in [(name, thing), *methods] if not member.__doc__]
    assert undocumented == []


def test_a_corpus_shows_its_files(write):
    paths = [write(f"{i}.txt", "a") for i in range(5)]
    assert repr(Corpus(*paths[:2])) == "Corpus('0.txt', '1.txt')"
    assert repr(Corpus(*paths)) == "Corpus('0.txt', '1.txt', '2.txt', and 2 more)"


def test_a_mistyped_argument_is_named_by_the_call_that_took_it():
    TextLM.train(["a"], 2).save("m")
    with pytest.raises(TypeError, match=r"compile_model\(\) .* 'prun'"):
        compile_model("m", "c", prun=[0, 1])
