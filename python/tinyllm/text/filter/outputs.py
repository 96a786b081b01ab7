"""The filter's temporary parts, one for each input, and the outputs that are made from them."""

import json
import math
import os
import pickle
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tinyllm.common.array_types import Floats, Ints, Mask
from tinyllm.files import parquet
from tinyllm.files.compression import compressor, suffixes
from tinyllm.files.errors import StrPath, blame
from tinyllm.files.inputs import RECORD_SUFFIXES, File
from tinyllm.files.outputs import writing
from tinyllm.parallel import pmap
from tinyllm.text.filter.judge import Judged, Rules

BUCKETS = "head", "middle", "tail"


class ScoredInput(NamedTuple):
    """A document is kept if its rank is below `limit`, or is among the first `ties` to equal it."""

    path: Path
    schema: parquet.Schema | None  # of a Parquet input
    field: str  # that holds the text
    limit: float = math.inf
    ties: float = math.inf


class Output(NamedTuple):
    name: str  # which decides the format and the compression
    place: StrPath  # where to write it
    takes_kept: bool  # or else the rejected
    parts: list[ScoredInput]


def append(file: BinaryIO, judged: Judged) -> None:
    pickle.dump((judged.documents, judged.ranks), file, protocol=5)


def buckets(ranks: Floats, cutoffs: list[float]) -> Ints:
    found = np.searchsorted(cutoffs, ranks)
    found[ranks == math.inf] = BUCKETS.index("tail")
    return found


def assemble(rules: Rules, cutoffs: list[float], output: Output) -> None:
    labelled = rules.labels and output.takes_kept

    def documents(part: ScoredInput) -> Iterator[Any]:
        """Lines of text as bytes, or rows."""
        for found, ranks, chosen in _chosen(part, output.takes_kept):
            labels = buckets(ranks[chosen], cutoffs) if labelled else None
            pick = _lines if part.schema is None else _rows
            yield pick(found, chosen, rules.prefix + "bucket", labels)

    def in_parquet(part: ScoredInput, schema: parquet.Schema | None) -> Iterator[parquet.Rows]:
        if part.schema is not None:
            return documents(part)
        return (parquet.from_records(_records(data, rules), schema) for data in documents(part))

    def joint_schema() -> parquet.Schema:
        known = [part.schema for part in output.parts if part.schema is not None]
        schema = parquet.joint_schema(known) if known else None
        for part in output.parts:
            if part.schema is None:  # JSON says nothing of its types, so it is read twice
                for rows in in_parquet(part, None):
                    schema = parquet.joint_schema([schema or rows.schema, rows.schema])
        no_rows = parquet.arrow().schema([(output.parts[0].field, "string")])
        return _with_our_fields(schema or no_rows, rules, labelled)

    with writing(output.place) as file, blame(output.name):
        if parquet.is_named(output.name):
            schema = joint_schema()
            parquet.write(file, schema, (x for p in output.parts for x in in_parquet(p, schema)))
        else:
            pack = compressor(output.name)
            file.write(pack(b""))  # an empty output must still be a valid compressed file
            found = (data for part in output.parts for data in documents(part))
            file.writelines(pmap(lambda data: pack(_as_text(data)), found))


def _chosen(part: ScoredInput, kept: bool) -> Iterator[tuple[Any, Floats, Mask]]:
    """The batches of a part that have any document which is `kept`, or any which is not."""
    ties_left = part.ties
    with open(part.path, "rb") as file:
        while file.peek(1):
            documents, ranks = pickle.load(file)
            tied = ranks == part.limit
            stays = (ranks < part.limit) | (tied & (tied.cumsum() <= ties_left))
            ties_left -= np.count_nonzero(tied)
            if (stays == kept).any():
                yield documents, ranks, stays == kept


def _lines(data: bytes, chosen: Mask, field: str, labels: Ints | None) -> bytes:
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


def _with_our_fields(schema: parquet.Schema, rules: Rules, labelled: bool) -> parquet.Schema:
    """At the end, and with their types even if no row has a value to show them by."""
    types = {"ppl": "float64", "oov": "int64", "diff": "float64"}
    if labelled:
        types["bucket"] = "string"
    ours = [(rules.prefix + name, kind) for name, kind in types.items()]
    others = [field for field in schema if field.name not in rules.fields]
    return parquet.arrow().schema(
        others + [x for x in ours if x[0] in rules.fields], schema.metadata
    )


def _records(data: bytes, rules: Rules) -> list[dict[str, Any]]:
    def record(line: bytes) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            if isinstance(found := json.loads(line), dict) and rules.fields[0] in found:
                return found
        return {"malformed": line.decode(errors="backslashreplace")}

    return list(map(record, data.split(b"\n")[:-1]))


def _as_text(documents: bytes | parquet.Rows) -> bytes:
    return documents if isinstance(documents, bytes) else parquet.json_lines(documents)


# Where the filter's outputs go, and what they are called.


def is_folder(out: str) -> bool:
    return out != "-" and (out.endswith(("/", os.sep)) or os.path.isdir(out))


def names_records(path: str) -> bool:
    return suffixes(path)[0] in (*RECORD_SUFFIXES, parquet.SUFFIX)


def destinations(out: str, files: Sequence[File], as_json: bool) -> list[str]:
    """The output of each input."""
    if not is_folder(out):
        return [out] * len(files)
    names = [os.path.basename(file.path) for file in files]
    if as_json:
        names = [_as_json_lines(n, names) if f.field is None else n for n, f in zip(names, files)]
    names = [
        n + parquet.SUFFIX if f.schema and not parquet.is_named(n) else n
        for n, f in zip(names, files)
    ]
    if any(file.path == "-" for file in files) or len(set(names)) < len(names):
        raise ValueError(f"{out} gets a file for each input, so each needs a name of its own")
    return [os.path.join(out, name) for name in names]


def _as_json_lines(name: str, taken: list[str]) -> str:
    """a.txt.gz becomes a.jsonl.gz. A suffix stays if it may be all that tells two files apart."""
    form, compression = suffixes(name)
    stem = name[: len(name) - len(compression)]
    shorter = f"{stem[: -len(form)]}.jsonl{compression}"
    return shorter if form == ".txt" and shorter not in taken else f"{stem}.jsonl{compression}"


def refuse_sharing(kept: list[str], rejected: list[str]) -> None:
    def places(names: list[str]) -> set[str]:
        return {os.path.realpath("/dev/stdout" if name == "-" else name) for name in names}

    if shared := (places(kept) & places(rejected)) - {os.devnull}:
        raise ValueError(f"{min(shared)} cannot hold both the kept and the rejected documents")
