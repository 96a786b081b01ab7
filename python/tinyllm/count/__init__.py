"""Counting grams in arrays, for input too large for dicts."""
