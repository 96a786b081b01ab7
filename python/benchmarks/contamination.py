"""Removing contaminated documents, against a plain implementation of GPT-3's method.

python contamination.py ITEMS CORPUS OUT    run that implementation, on JSON Lines
"""

import json
import sys
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from measure import Table, command, tinyllm, write_lines

if TYPE_CHECKING:  # the plain implementation must not pay for importing numpy
    from models import Models

LENGTH = 13


class Deleting(dict[int, int | None]):
    def __missing__(self, code: int) -> int | None:
        self[code] = None if unicodedata.category(chr(code))[0] in "PS" else code
        return self[code]


DELETING = Deleting()


def grams_of(text: str) -> Iterator[tuple[str, ...]]:
    words = text.lower().translate(DELETING).split()
    return zip(*(words[shift:] for shift in range(LENGTH)))


def clean_with_a_set(items: str, corpus: str, out: str) -> None:
    with open(items, encoding="utf-8") as lines:
        grams = {gram for line in lines for gram in grams_of(line)}
    with open(corpus, encoding="utf-8") as lines, open(out, "w", encoding="utf-8") as kept:
        kept.writelines(x for x in lines if grams.isdisjoint(grams_of(json.loads(x)["text"])))


def cleaning(table: Table, models: Models) -> None:
    """The items are 1,000 held-out paragraphs. A document is ten paragraphs of the rest."""
    items = [line for line in models.test if len(line.split()) >= 30]
    write_lines("items.txt", items[:: len(items) // 1000 + 1])
    documents = ["\n".join(models.train[i : i + 10]) for i in range(0, len(models.train), 10)]
    records = [json.dumps({"id": i, "text": text}) for i, text in enumerate(documents)]
    for copies in 1, 4:  # two sizes, to show that memory does not grow
        write_lines("web.jsonl", records * copies)
        table.row(
            f"Clean {len(records) * copies:,} documents, against a set of 13-grams",
            lambda: (
                tinyllm("lm index --train items.txt --lines --out items")
                + tinyllm("lm overlap --index items --data web.jsonl --out ours.jsonl")
            ),
            lambda: command(sys.executable, __file__, "items.txt", "web.jsonl", "plain.jsonl"),
        )
    ours, plain = (set(Path(x).read_bytes().splitlines()) for x in ("ours.jsonl", "plain.jsonl"))
    if ours - plain:
        sys.exit("we keep a document that the plain implementation removes")
    table.figures("Documents removed", *(f"{len(records) - len(kept):,}" for kept in (ours, plain)))


if __name__ == "__main__":
    clean_with_a_set(*sys.argv[1:])
