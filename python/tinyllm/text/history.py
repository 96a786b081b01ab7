"""From a sentence so far to the symbols that a model conditions on."""

from __future__ import annotations

from collections.abc import Sequence

from tinyllm.files.records import Text
from tinyllm.text.tokenizer import NEWLINES, Tokenizer, one_text


def last_symbols(
    tokenizer: Tokenizer, length: int, context: Text | Sequence[str], bos: bool = True
) -> tuple[int, ...]:
    """Of a text, or of a list of its tokens. The rest of it is not looked at.

    Without `bos`, nothing comes before the context, unless it opens with a <s> of its own.
    """
    if isinstance(context, list | tuple):
        ids: list[int] = []
        for word in context[max(len(context) - length, 0) :]:
            if word == "<s>" or (tokenizer.newline_ends_sequence and word in NEWLINES):
                ids, bos = [], True
            else:
                ids.append(tokenizer.token(word))
    else:
        ids = tokenizer.context_end(one_text(context), length)
        bos = bos or tokenizer.typed_markers(context)[0]
    symbols = (*tokenizer.opening, *ids) if bos else tuple(ids)
    return symbols[max(len(symbols) - length, 0) :]
