"""The binary files that KenLM's `build_binary` writes: probing, and the four kinds of trie."""
