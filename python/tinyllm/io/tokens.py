"""Module L0.6: token files (`.bin`), a header of 256 int32 followed by the ids."""

import os

import numpy as np

from tinyllm.files import tokens
from tinyllm.files.errors import StrPath, blame
from tinyllm.files.tokens import HEADER_BYTES, MAGIC

__all__ = ["HEADER_BYTES", "MAGIC", "open_tokens", "read_tokens_header"]


def read_tokens_header(path: StrPath) -> dict[str, int]:
    """A token file's `version`, `n_tokens` and `vocab_size` (0 if the file states none)."""
    with open(path, "rb") as file, blame(path):
        header = tokens.parse_header(file)
        tokens.check_size(header, os.fstat(file.fileno()).st_size - HEADER_BYTES)
    return header


def open_tokens(path: StrPath) -> tokens.Ids:
    """Check a token file, and return its ids as a read-only memory map of uint16 or uint32."""
    header = read_tokens_header(path)
    dtype = tokens.ID_DTYPES[header["version"]]
    # The map includes the header, because a file may have no tokens and a map cannot be empty.
    ids: tokens.Ids = np.memmap(path, dtype, "r")[HEADER_BYTES // dtype.itemsize :]
    with blame(path):
        tokens.check_ids(header, ids)
    return ids
