"""Language models of text: tokenizers, readers of corpora, and model directories."""

from tinyllm.text.corpus import Corpus
from tinyllm.text.model import TextLM

__all__ = ["Corpus", "TextLM"]
