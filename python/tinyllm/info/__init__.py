"""Information measures."""
