"""Models on disk. These modules take and give tables and lists of words, never tokenizers."""
