import numpy as np

MAGIC, HEADER_BYTES = 20240520, 1024


def read_tokens_header(path):
    magic, version, n_tokens, vocab_size = np.fromfile(path, "<i4", 4).tolist()
    if magic != MAGIC:
        raise ValueError("not a token file")
    return {"version": version, "n_tokens": n_tokens, "vocab_size": vocab_size}


def open_tokens(path):
    dtype = "<u2" if read_tokens_header(path)["version"] == 1 else "<u4"
    return np.memmap(path, dtype, "r", HEADER_BYTES)
