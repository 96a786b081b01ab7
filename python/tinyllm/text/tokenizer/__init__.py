"""From text to ids and back. Tokenizers that learn their words are in `text/vocabulary.py`."""

from tinyllm.text.tokenizer.base import Options, Tokenizer

__all__ = ["Options", "Tokenizer"]
