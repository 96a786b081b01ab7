"""gzip, bzip2, xz and Zstandard, in both directions."""

import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from typing import IO, Any

HEAD_BYTES = 1 << 16
ZSTD = "compression.zstd"

# suffix: (the module that handles it, how its files begin)
COMPRESSED = {
    ".gz": ("gzip", rb"\x1f\x8b\x08"),
    ".bz2": ("bz2", rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),  # a block, or the end of an empty stream
    ".xz": ("lzma", rb"\xfd7zXZ\x00"),
    ".zst": (ZSTD, rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18\x04\x00{3}"),  # a frame, or pzstd's index
}
COMPRESSED[".zstd"] = COMPRESSED[".zst"]


def suffixes(path: str) -> tuple[str, str]:
    """The suffix that names the format, and the one that names the compression, if any."""
    stem, last = os.path.splitext(path.lower())
    return (os.path.splitext(stem)[1], last) if last in COMPRESSED else (last, "")


def compressor(path: str) -> Callable[[bytes], bytes]:
    """The function that compresses as the path's suffix asks. Its results may be concatenated."""
    suffix = suffixes(path)[1]
    if not suffix:
        return bytes
    module = import_module(COMPRESSED[suffix][0])
    if suffix == ".gz":
        return partial(module.compress, compresslevel=4, mtime=0)
    if module.__name__ == ZSTD:
        return partial(module.compress, options={module.CompressionParameter.checksum_flag: 1})
    return partial(module.compress)


@contextmanager
def open_bytes(path: str) -> Iterator[io.BufferedReader[Any]]:
    """Open a file, or stdin for `-`, decompressed. `peek` sees HEAD_BYTES, even on a pipe."""
    if path == "-" and sys.stdin is None:
        raise ValueError("it is closed; name a file instead")
    with ExitStack() as stack:
        source: Any = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
        stream = io.BufferedReader(source, HEAD_BYTES)
        for suffix, (module, magic) in COMPRESSED.items():
            if suffix == suffixes(path)[1] or re.match(magic, stream.peek()):
                stream = io.BufferedReader(_decompressed(import_module(module), stream), HEAD_BYTES)
                break
        yield stack.enter_context(stream)


def is_compressed(path: str) -> bool:
    with open(path, "rb") as file:
        head = file.read(16)
    return bool(suffixes(path)[1]) or any(re.match(magic, head) for _, magic in COMPRESSED.values())


def _decompressed(module: Any, source: IO[bytes]) -> Any:
    if module.__name__ == "bz2":
        return _Streams(source, module.BZ2Decompressor, OSError)
    if module.__name__ == "lzma":
        new = partial(module.LZMADecompressor, module.FORMAT_XZ)
        return _Streams(source, new, module.LZMAError)
    if module.__name__ == ZSTD:
        window = module.DecompressionParameter.window_log_max  # corpora are made with --long=31
        new = partial(module.ZstdDecompressor, options={window: window.bounds()[1]})
        return _Streams(source, new, module.ZstdError)
    return module.open(source)


class _Streams(io.BufferedIOBase):
    """Decompresses streams that lie end to end, perhaps with zeros between them.

    `lzma.open` and `bz2.open` take padding, or a later stream's damage, for the end of the file.
    """

    def __init__(self, source: IO[bytes], new: Callable[[], Any], damage: type[Exception]) -> None:
        self._source, self._new, self._damage = source, new, damage
        self._decompressor = new()

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        blocks, left = [], sys.maxsize if size is None or size < 0 else size
        while left and (data := self._input()) is not None:
            try:
                blocks.append(self._decompressor.decompress(data, left))
            except self._damage as error:
                raise ValueError(f"damaged or cut short: {error}") from None
            left -= len(blocks[-1])
        return b"".join(blocks)

    def _input(self) -> bytes | None:
        """What to give the decompressor next, or None at the end of the last stream."""
        if self._decompressor.eof:
            data: bytes = self._decompressor.unused_data
            while not data.lstrip(b"\0"):
                if not (data := self._source.read(HEAD_BYTES)):
                    return None
            self._decompressor = self._new()
            return data.lstrip(b"\0")
        if not self._decompressor.needs_input:
            return b""
        if not (data := self._source.read(HEAD_BYTES)):
            raise ValueError("damaged or cut short: it ends inside a compressed stream")
        return data
