"""The accelerator: the same model in arrays, for input that is too large for dicts."""
