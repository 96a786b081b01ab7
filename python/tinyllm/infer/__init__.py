"""Inference: the drafts of speculative decoding."""
