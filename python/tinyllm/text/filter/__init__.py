"""Keep, reject and label documents by perplexity, as CCNet does."""

from tinyllm.text.filter.rules import Rules
from tinyllm.text.filter.running import filter_corpus

__all__ = ["Rules", "filter_corpus"]
