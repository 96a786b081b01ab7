"""Models of text (`TextLM`), indexes of phrases (`PhraseIndex`), and their files (`Corpus`)."""

from tinyllm.lm import ngram

# `tinyllm` is a namespace, so a learner's own module may have taken the place of ours.
if not hasattr(ngram, "accelerator"):
    raise ImportError(
        f"tinyllm-ngram's text tools need its own lm/ngram.py, but {ngram.__file__} comes first "
        f"on the path. Use that NGramLM directly, or run these tools without its tree on "
        f"PYTHONPATH or as the current directory"
    )

from tinyllm.text.corpus import Corpus
from tinyllm.text.model import TextLM
from tinyllm.text.phrases.index import PhraseIndex

__all__ = ["Corpus", "PhraseIndex", "TextLM"]
