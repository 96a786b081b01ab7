"""How the tokenizer `letters` prepares text, so that differences of typography disappear."""

import re
import unicodedata
from functools import cache

import numpy as np

# The scripts that are written without spaces between their words.
HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
# Kana, Thai, Lao, Myanmar and Khmer. It takes about two of these to say what one of HAN does.
PHONETIC = "\u3041-\u30ff\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff"
# Besides those two: the Japanese marks of repetition, Bopomofo, more kana, Tibetan and Yi.
_UNSPACED = f"[{HAN}{PHONETIC}\u3005-\u3007\u3105-\u312f\u31f0-\u31ff\u0f00-\u0fff\ua000-\ua48c]"
# Marks that belong to symbols: variation selectors, and the stroke of a decomposed "≠".
_SYMBOL_MARK = "[\ufe00-\ufe0f\U000e0100-\U000e01ef\u0338]"
_VOICING_MARKS = "\u3099\u309a"  # in half-width kana, each is typed apart from its letter
_PADDING = b"\xff"  # no UTF-8 holds this byte


def letters_of(text: str) -> str:
    """The text with each character replaced by its `plain_form`, and then normalised to NFC."""
    if text.isascii():
        return text.translate(_ascii_forms())
    # `str.translate` is several times as slow on other text. So each character takes a row from a
    # table of forms in UTF-8, which are padded to one width.
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4").astype(np.intp)
    distinct = np.bincount(codes).nonzero()[0]
    rows = [plain_form(chr(code)).encode() for code in distinct.tolist()]
    width = 1 << max(0, *(len(row) - 1 for row in rows)).bit_length()  # numpy is fastest at these
    table = np.empty(distinct[-1] + 1, f"V{width}")
    table[distinct] = np.frombuffer(
        b"".join([row.ljust(width, _PADDING) for row in rows]), table.dtype
    )
    text = table.take(codes).tobytes().translate(None, _PADDING).decode()
    for mark in _VOICING_MARKS:
        text = text.replace(f"  {mark}", mark)
    return unicodedata.normalize("NFC", text)


@cache
def plain_form(character: str) -> str:
    """What a character becomes: "É" gives "é", "ﬁ" gives "fi", "$" nothing, and "我" " 我 "."""
    if character.isspace():
        return "\n" if character == "\n" else " "
    if _is_deleted(character):  # before it is folded, or "™" would join its word as "tm"
        return ""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", character).casefold())
    kept = "".join(each for each in folded if not _is_deleted(each))
    return re.sub(_UNSPACED, r" \g<0> ", kept)


def _is_deleted(character: str) -> bool:
    """Whether it is punctuation, a symbol, or invisible, as a soft hyphen is."""
    category = unicodedata.category(character)
    is_invisible = category in ("Cf", "Cs")
    return category[0] in "PS" or is_invisible or bool(re.match(_SYMBOL_MARK, character))


@cache
def _ascii_forms() -> dict[int, str | None]:
    return {code: plain_form(chr(code)) or None for code in range(128)}
