"""Keep, reject and label documents by perplexity, as CCNet does.

`run.py` and `judge.py` are the filter. The other files divide documents between two outputs, and
also serve the phrase index, which removes contaminated ones.
"""

from tinyllm.text.filter.judge import Rules
from tinyllm.text.filter.run import filter_corpus

__all__ = ["Rules", "filter_corpus"]
