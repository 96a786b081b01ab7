"""The outputs of documents: what they are called, and how they are made from the judged inputs."""

import json
import math
import os
import pickle
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, compress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tinyllm.common.array_types import Floats, Ints, Mask
from tinyllm.files import delimited, parquet
from tinyllm.files.compression import compressor, suffixes
from tinyllm.files.errors import StrPath, blame
from tinyllm.files.outputs import writing
from tinyllm.parallel import pmap
from tinyllm.text.corpus import Corpus
from tinyllm.text.filter.gained import Gained

BUCKETS = "head", "middle", "tail"


class JudgedInput(NamedTuple):
    """The temporary file at `path` that holds one input's judged batches.

    A document is kept if its rank is below `limit`, or is among the first `ties` to equal it.
    """

    path: Path
    schema: parquet.Schema | None  # None unless the input is Parquet
    table: delimited.Header | None  # None unless it is CSV or TSV
    field: str  # the name of a field that holds text
    limit: float = math.inf
    ties: float = math.inf


class Output(NamedTuple):
    """One file or stream to write, and the inputs whose documents go there."""

    name: str  # which decides the format and the compression
    path: StrPath  # where it is written, which for a file is a temporary name
    takes_kept: bool  # whether it takes the kept documents, or the rejected
    gained: Gained
    cutoffs: Sequence[float] | None  # if given, the last gained field is a bucket, yet to be added
    inputs: list[JudgedInput]


def append(file: BinaryIO, documents: bytes | parquet.Rows, ranks: Floats) -> None:
    """Add a batch to the file of a `JudgedInput`. A rejected document has the rank NaN."""
    pickle.dump((documents, ranks), file, protocol=5)


def buckets(ranks: Floats, cutoffs: Sequence[float]) -> Ints:
    """The bucket of each rank, as a position in BUCKETS. An infinite rank is in the tail."""
    found = np.searchsorted(cutoffs, ranks)
    found[ranks == math.inf] = BUCKETS.index("tail")
    return found


def assemble(output: Output) -> None:
    """Write one output from its judged inputs, in the format that its name asks for."""
    with writing(output.path) as file, blame(output.name):
        if parquet.is_named(output.name):
            schema = _joint_schema(output)
            rows = (x for judged in output.inputs for x in _in_parquet(output, judged, schema))
            parquet.write(file, schema, rows)
            return
        pack = compressor(output.name)
        file.write(pack(b""))  # an empty output must still be a valid compressed file
        batches: Iterator[Any] = chain(*(_documents(output, judged) for judged in output.inputs))
        if delimited.is_named(output.name) and output.inputs[0].table:
            batches = _as_table(output, batches)
        file.writelines(pmap(lambda data: pack(_as_text(data)), batches))


def _documents(output: Output, judged: JudgedInput) -> Iterator[Any]:
    """An input's documents for this output, in batches: lines as bytes, or rows."""
    pick = _lines if judged.schema is None else _rows
    for found, ranks, chosen in _chosen(judged, output.takes_kept):
        if output.cutoffs is None:
            yield pick(found, chosen, "", None)
        else:
            field = list(output.gained.types)[-1]
            yield pick(found, chosen, field, buckets(ranks[chosen], output.cutoffs))


def _in_parquet(
    output: Output, judged: JudgedInput, schema: parquet.Schema | None
) -> Iterator[parquet.Rows]:
    batches = _documents(output, judged)
    if judged.schema is not None:
        return batches
    return (parquet.from_records(_records(data, output.gained), schema) for data in batches)


def _joint_schema(output: Output) -> parquet.Schema:
    """All the inputs' columns, and then the gained ones, typed even if no row has a value."""
    known = [judged.schema for judged in output.inputs if judged.schema is not None]
    schema = parquet.joint_schema(known) if known else None
    for judged in output.inputs:
        if judged.schema is None:  # JSON says nothing of its types, so it is read twice
            for rows in _in_parquet(output, judged, None):
                schema = parquet.joint_schema([schema or rows.schema, rows.schema])
    first = output.inputs[0]
    names = first.table.columns if first.table else [first.field]
    schema = schema or parquet.arrow().schema([(name, "string") for name in names])
    others = [field for field in schema if field.name not in output.gained.types]
    return parquet.arrow().schema([*others, *output.gained.types.items()], schema.metadata)


def _as_table(output: Output, batches: Iterator[bytes]) -> Iterator[bytes]:
    """Records that came from CSV or TSV, as such again, and written as the first input is."""
    tables = [judged.table for judged in output.inputs if judged.table]
    columns = [*dict.fromkeys(chain(*(table.columns for table in tables))), *output.gained.types]
    like, delimiter = tables[0], delimited.DELIMITERS[suffixes(output.name)[0]]
    if any(x.is_quoted for x in tables) or delimiter == ",":
        like = like._replace(is_quoted=True)
    # With one column there would be no semicolon to show that commas are only text.
    if (like.delimiter, delimiter) != (";", ",") or len(columns) == 1:
        like = like._replace(delimiter=delimiter)
    yield (delimited.BOM.encode() if like.has_bom else b"") + delimited.as_bytes([columns], like)
    for data in batches:
        records = _records(data, output.gained)
        yield delimited.as_bytes([map(record.get, columns) for record in records], like)


def _chosen(judged: JudgedInput, kept: bool) -> Iterator[tuple[Any, Floats, Mask]]:
    """Each batch with its ranks and a mask of the `kept` (or rejected), if it has any of those."""
    ties_left = judged.ties
    with open(judged.path, "rb") as file:
        while file.peek(1):
            documents, ranks = pickle.load(file)
            tied = ranks == judged.limit
            stays = (ranks < judged.limit) | (tied & (tied.cumsum() <= ties_left))
            ties_left -= np.count_nonzero(tied)
            if (stays == kept).any():
                yield documents, ranks, stays == kept


def _lines(data: bytes, chosen: Mask, field: str, labels: Ints | None) -> bytes:
    """The chosen lines, each with its bucket added as `field` if there are `labels`."""
    if labels is None and chosen.all():
        return data
    lines = compress(data.split(b"\n"), chosen.tolist())
    if labels is None:
        return b"\n".join([*lines, b""])
    endings = [f', {json.dumps(field)}: "{bucket}"}}\n'.encode() for bucket in BUCKETS]
    return b"".join([line[:-1] + endings[i] for line, i in zip(lines, labels.tolist())])


def _rows(rows: parquet.Rows, chosen: Mask, field: str, labels: Ints | None) -> parquet.Rows:
    rows = parquet.only(rows, chosen)
    if labels is None:
        return rows
    return rows.append_column(field, parquet.arrow().array(BUCKETS).take(labels))


def _records(data: bytes, gained: Gained) -> list[dict[str, Any]]:
    """Parse judged lines. A malformed one, which has gained nothing, gets a field "malformed"."""
    first = list(gained.types)[:1]

    def record(line: bytes) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            if isinstance(found := json.loads(line), dict) and all(x in found for x in first):
                return found
        return {"malformed": line.decode(errors="backslashreplace")}

    return list(map(record, data.split(b"\n")[:-1]))


def _as_text(documents: bytes | parquet.Rows) -> bytes:
    return documents if isinstance(documents, bytes) else parquet.json_lines(documents)


# Where the outputs go, and what they are called.


def is_folder(out: str) -> bool:
    return out != "-" and (out.endswith(("/", os.sep)) or os.path.isdir(out))


def destinations(out: str, corpus: Corpus, as_json: bool) -> list[str]:
    """The name of each input's output: `out` itself, or if it is a folder, a file below it."""
    files = corpus.files
    if not is_folder(out):
        return [out] * len(files)
    names = corpus.relative_paths()
    if as_json:
        taken = set(names)
        names = [n if f.fields else _as_json_lines(n, taken) for n, f in zip(names, files)]
    names = [
        n + parquet.SUFFIX if f.schema and not parquet.is_named(n) else n
        for n, f in zip(names, files)
    ]
    if any(file.path == "-" for file in files) or len(set(names)) < len(names):
        raise ValueError(f"{out} gets a file for each input, so each needs a name of its own")
    return [os.path.join(out, name) for name in names]


def _as_json_lines(name: str, taken: set[str]) -> str:
    """The name for a plain file's output as JSON Lines: a.txt.gz becomes a.jsonl.gz.

    Any other suffix stays, and so does .txt if the shorter name is `taken`.
    """
    form, compression = suffixes(name)
    stem = name[: len(name) - len(compression)]
    shorter = f"{stem[: -len(form)]}.jsonl{compression}"
    return shorter if form == ".txt" and shorter not in taken else f"{stem}.jsonl{compression}"
