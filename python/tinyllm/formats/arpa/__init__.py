"""ARPA, the text format in which n-gram toolkits exchange backoff models."""
