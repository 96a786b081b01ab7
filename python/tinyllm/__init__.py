"""tinyllm-ngram. Start at `tinyllm.lm.ngram`."""

__version__ = "0.1.0"
