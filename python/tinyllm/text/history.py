"""From a sentence so far to the symbols that a model conditions on."""

from __future__ import annotations

from collections.abc import Sequence

from tinyllm.files.records import Text
from tinyllm.text.tokenizer import Tokenizer, one_text


def last_symbols(
    tokenizer: Tokenizer, length: int, context: Text | Sequence[str]
) -> tuple[int, ...]:
    """Of a text, or of a list of its tokens. The rest of it is not looked at."""
    if isinstance(context, list | tuple):
        ids: list[int] = []
        for word in context[max(len(context) - length, 0) :]:
            if word == "<s>" or (word == "\n" and tokenizer.newline_ends_sequence):
                ids.clear()
            else:
                ids.append(tokenizer.token(word))
    else:
        ids = tokenizer.context_end(one_text(context), length)
    symbols = (*tokenizer.opening, *ids)
    return symbols[max(len(symbols) - length, 0) :]
