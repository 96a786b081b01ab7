"""Probability estimates."""
