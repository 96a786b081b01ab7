"""Models of text (`TextLM`), indexes of phrases (`PhraseIndex`), and their files (`Corpus`)."""

from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from tinyllm.text.phrases.index import PhraseIndex

__all__ = ["Corpus", "PhraseIndex", "TextLM"]


def __getattr__(name: str) -> Any:
    """Import `PhraseIndex` on first use, since most jobs never need it."""
    if name != "PhraseIndex":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tinyllm.text.phrases.index import PhraseIndex

    return PhraseIndex
