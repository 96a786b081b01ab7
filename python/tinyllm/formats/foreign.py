"""What other toolkits' files have in common: they name tokens by words, which must be given ids."""

from __future__ import annotations

from collections.abc import Callable, Collection
from itertools import count
from typing import Any

from tinyllm.arrays.symbols import EOS, UNK
from tinyllm.arrays.tables import Tables
from tinyllm.lm.kneser_ney import START

# The id of a word that no text reaches: </s> or <unk> in a model that has no such token, or a copy
# of a repeated word. It also stands for the first word of a gram that no text reaches.
UNUSED = -4


class ForeignFile:
    """It is read once, by one of the two public methods."""

    note: dict[str, Any] | None = None  # how text was prepared, if the file says so

    def _words(self) -> Collection[bytes]:
        raise NotImplementedError

    def _tables(self, id_of: dict[bytes, int], vocab_size: int) -> Tables:
        raise NotImplementedError

    def with_own_words(self, *, as_exported: bool) -> tuple[Tables, list[bytes]]:
        """The model, and its vocabulary after </s> and <unk>.

        To KenLM, <UNK> is <unk>. Read `as_exported` by us, a file that has both keeps them apart.
        """
        listed, id_of = self._words(), {b"<s>": START, b"</s>": EOS, b"<unk>": UNK}
        if not (as_exported and b"<unk>" in listed):
            id_of[b"<UNK>"] = UNK
        words = [word for word in listed if word not in id_of]
        id_of.update(zip(words, count(UNK + 1)))
        return self._tables(id_of, len(words) + UNK + 1), words

    def with_ids(
        self, token: Callable[[bytes], int | None], vocab_size: int, markers: dict[int, str]
    ) -> Tables:
        """The model, over a vocabulary that was fixed elsewhere. `token` gives a word's id.

        </s> and <unk> stand for the tokens in `markers`, unless the file has other names for
        those. Release 0.2.0 wrote their numbers.
        """
        id_of = {b"<s>": START, b"</s>": UNUSED, b"<unk>": UNUSED, b"<UNK>": UNUSED}
        for word in self._words():
            if (found := token(word)) is not None:
                id_of[word] = found
            elif word not in id_of:
                raise ValueError(
                    f"its word {shown(word)} is no token of the tokenizer: leave out `tokenizer=`"
                )
        for marked, name in markers.items():
            if marked not in id_of.values():
                id_of[name.encode()] = marked
        id_of[b"<UNK>"] = id_of[b"<unk>"]
        return self._tables(id_of, vocab_size)


def shown(data: bytes) -> str:
    return f"'{data[:60].decode(errors='backslashreplace')}'"
