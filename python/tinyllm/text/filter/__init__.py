"""Keep, reject and label documents by perplexity, as CCNet does."""

from tinyllm.text.filter.judge import Rules
from tinyllm.text.filter.run import filter_corpus

__all__ = ["Rules", "filter_corpus"]
