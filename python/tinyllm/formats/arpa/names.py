"""How tokens are named in ARPA, and the comment line that says how text was prepared."""

import json
import re
from collections.abc import Sequence
from typing import Any

from tinyllm.files.errors import json_object

NOTE = b"# tinyllm-ngram "
ANY_BYTES = "surrogateescape"  # the codec's handler that keeps the bytes of a word not in UTF-8

_OLD_CAPITAL_UNK = "<U+003C>UNK>"  # how release 0.2.0 wrote the word <UNK>
_UNSAFE_IN_PIECES = re.compile(r"\s|\0|^<(?=(s|/s|unk|UNK)>$)")


def marker_names(eos: int | None, unk: int | None) -> dict[int, str]:
    """The tokens that are written as </s> and <unk>. One that is both is </s>."""
    return {token: name for token, name in [(unk, "<unk>"), (eos, "</s>")] if token is not None}


def numbered_names(vocab_size: int, markers: dict[int, str]) -> list[str] | None:
    """Each token's number as its name, but for the markers. None if there are no markers."""
    return [markers.get(token) or str(token) for token in range(vocab_size)] if markers else None


def escaped(names: Sequence[str], markers: dict[int, str], *, are_words: bool) -> list[str]:
    """Names that ARPA can hold. Words were split at spaces, so they need no escaping."""
    safe = list(names) if are_words else list(map(escaped_piece, names))
    for token, marker in markers.items():
        safe[token] = marker
    shared = len(set(safe)) < len(safe)
    if shared or (are_words and _OLD_CAPITAL_UNK in names):
        raise ValueError("two tokens would share a name in ARPA; number them, with `ids=True`")
    return safe


def escaped_piece(name: str) -> str:
    """Write as <U+XXXX> any space, any NUL, and the < of a piece that looks like a marker."""
    return _UNSAFE_IN_PIECES.sub(_code_point, name)


def _code_point(match: re.Match[str]) -> str:
    return f"<U+{ord(match[0]):04X}>"


def unescaped(name: bytes, *, are_words: bool) -> bytes:
    """The word, or the single character, that a name in an ARPA file stands for."""
    if are_words:
        return b"<UNK>" if name == _OLD_CAPITAL_UNK.encode() else name
    match = re.fullmatch(rb"<U\+([0-9A-F]{4})>", name)
    return chr(int(match[1], 16)).encode() if match else name


def note_line(note: dict[str, Any]) -> bytes:
    return NOTE + json.dumps(note).encode() + b"\n"


def parsed_note(line: bytes) -> dict[str, Any]:
    return json_object(line.removeprefix(NOTE))
