"""Files' checksums, and those that a folder's `config.json` lists for the files beside it."""

import mmap
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from tinyllm.files.errors import StrPath, json_object
from tinyllm.files.outputs import links, writing

CONFIG_FILE = "config.json"
COUNTS_FILE = "model.safetensors"
READ_BYTES = 1 << 19


def write_checksummed(path: StrPath, blocks: Iterable[Any]) -> int:
    """Write these buffers one after another, and return the file's CRC-32."""
    total = 0
    with writing(path) as file:
        for data in blocks:
            file.write(data)
            total = zlib.crc32(data, total)
    return total


def checksum(file: BinaryIO) -> int:
    """The CRC-32 of the rest of the file."""
    total = 0
    while data := file.read(READ_BYTES):
        total = zlib.crc32(data, total)
    return total


def checksum_of_map(file: BinaryIO) -> int:
    """The CRC-32 of a whole file, by one call that copies nothing and leaves the GIL free."""
    if not os.fstat(file.fileno()).st_size:
        return 0  # an empty file cannot be mapped
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as memory:
        return zlib.crc32(memory)


def config_that_lists(path: StrPath) -> tuple[Path, dict[str, object]] | None:
    """Look for a config with checksums to which this file belongs, following links.

    Returns the file's path in that config's folder, and all the checksums that the config lists.
    The counts belong to it even without a checksum, since release 0.1.0 gave them none.
    """
    for link in links(path):
        with suppress(OSError, ValueError):
            listed = json_object((link.parent / CONFIG_FILE).read_bytes()).get("crc32")
            if isinstance(listed, dict) and link.name in (CONFIG_FILE, COUNTS_FILE, *listed):
                return link, listed
    return None
