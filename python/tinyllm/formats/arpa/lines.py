"""The lines of an ARPA file, numbered for its errors."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from tinyllm.formats.arpa.names import NOTE, parsed_note

BLOCK_BYTES = 1 << 20
MAX_PROSE_BYTES = 1 << 20

_HEADING = re.compile(rb"^[ \t]*\\", re.MULTILINE)


class Lines:
    """A stream of lines, to be read one by one or a section at a time."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._ahead = b""
        self.number = 0  # of the last line read

    def next_nonblank(self) -> bytes:
        while True:
            self._ahead = self._ahead or self._stream.readline(MAX_PROSE_BYTES)
            if not self._ahead:
                raise ValueError(f"line {self.number}: the file ends before \\end\\: cut short?")
            line, _, self._ahead = self._ahead.partition(b"\n")
            self.number += 1
            if line := line.strip():
                return line

    def skip_prose(self) -> dict[str, Any] | None:
        """Read up to the data. Returns our own note, if one is among the prose."""
        left, note = MAX_PROSE_BYTES, None
        while line := self._stream.readline(left):
            left, self.number = left - len(line), self.number + 1
            line = line.removeprefix(b"\xef\xbb\xbf").strip()
            if line == b"\\data\\":
                return note
            if line.startswith(NOTE):
                note = parsed_note(line)
            if line.split()[:1] in ([b"iARPA"], [b"qARPA"]):
                raise ValueError(
                    f"this is IRSTLM's {line[:5].decode()}, whose numbers are not ARPA's: "
                    f"convert it with IRSTLM's compile-lm --text=yes"
                )
        raise ValueError(
            "not a model: neither safetensors, nor ARPA with a line \\data\\ near its top "
            "(in UTF-8, with LF or CRLF line ends)"
        )

    def section(self) -> Iterator[tuple[int, bytes]]:
        """Blocks of lines up to the next heading, each with the number of its first line."""
        while block := self._ahead or self._stream.read(BLOCK_BYTES) + self._stream.readline():
            # The pattern is slow, and few lines begin with anything that it could match.
            codes = np.frombuffer(b"\n" + block + b"\n", np.uint8)
            newlines = (codes[:-1] == ord("\n")).nonzero()[0]
            openings = codes.take(newlines + 1).tobytes()
            heading = _HEADING.search(block) if any(c in openings for c in b"\\ \t") else None
            cut = heading.start() if heading else len(block)
            block, self._ahead = block[:cut], block[cut:]
            yield self.number + 1, block
            self.number += int(newlines.searchsorted(cut, "right")) - 1
            if heading:
                return

    def finish(self) -> None:
        """Read to the end, where a decompressor checks its checksum."""
        while self._stream.read(BLOCK_BYTES):
            pass
