"""The release of tinyllm-ngram. `tinyllm` is a namespace, so it has no `__init__.py` to hold it."""

__version__ = "0.2.0"
