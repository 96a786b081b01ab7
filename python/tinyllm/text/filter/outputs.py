"""The filter's outputs: what they are called, and how they are made from the scored inputs."""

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
    """The temporary file at `path` that holds one input's judged batches.

    A document is kept if its rank is below `limit`, or is among the first `ties` to equal it.
    """

    path: Path
    schema: parquet.Schema | None  # None unless the input is Parquet
    field: str  # the name of the field that holds the text
    limit: float = math.inf
    ties: float = math.inf


class Output(NamedTuple):
    """One file or stream to write, and the inputs whose documents go there."""

    name: str  # which decides the format and the compression
    path: StrPath  # where it is written, which for a file is a temporary name
    takes_kept: bool  # whether it takes the kept documents, or the rejected
    inputs: list[ScoredInput]


def append(file: BinaryIO, judged: Judged) -> None:
    """Add a judged batch to the temporary file of a `ScoredInput`."""
    pickle.dump((judged.documents, judged.ranks), file, protocol=5)


def buckets(ranks: Floats, cutoffs: list[float]) -> Ints:
    """The bucket of each rank, as a position in BUCKETS. An infinite rank is in the tail."""
    found = np.searchsorted(cutoffs, ranks)
    found[ranks == math.inf] = BUCKETS.index("tail")
    return found


def assemble(rules: Rules, cutoffs: list[float], output: Output) -> None:
    """Write one output from its scored inputs, in the format that its name asks for."""
    labelled = rules.labels and output.takes_kept

    def documents(scored: ScoredInput) -> Iterator[Any]:
        """The input's documents for this output, in batches: lines as bytes, or rows."""
        for found, ranks, chosen in _chosen(scored, output.takes_kept):
            labels = buckets(ranks[chosen], cutoffs) if labelled else None
            pick = _lines if scored.schema is None else _rows
            yield pick(found, chosen, rules.prefix + "bucket", labels)

    def in_parquet(scored: ScoredInput, schema: parquet.Schema | None) -> Iterator[parquet.Rows]:
        if scored.schema is not None:
            return documents(scored)
        return (parquet.from_records(_records(data, rules), schema) for data in documents(scored))

    def joint_schema() -> parquet.Schema:
        known = [scored.schema for scored in output.inputs if scored.schema is not None]
        schema = parquet.joint_schema(known) if known else None
        for scored in output.inputs:
            if scored.schema is None:  # JSON says nothing of its types, so it is read twice
                for rows in in_parquet(scored, None):
                    schema = parquet.joint_schema([schema or rows.schema, rows.schema])
        no_rows = parquet.arrow().schema([(output.inputs[0].field, "string")])
        return _with_our_fields(schema or no_rows, rules, labelled)

    with writing(output.path) as file, blame(output.name):
        if parquet.is_named(output.name):
            schema = joint_schema()
            parquet.write(file, schema, (x for s in output.inputs for x in in_parquet(s, schema)))
        else:
            pack = compressor(output.name)
            file.write(pack(b""))  # an empty output must still be a valid compressed file
            found = (data for scored in output.inputs for data in documents(scored))
            file.writelines(pmap(lambda data: pack(_as_text(data)), found))


def _chosen(scored: ScoredInput, kept: bool) -> Iterator[tuple[Any, Floats, Mask]]:
    """Each batch with its ranks and a mask of the `kept` (or rejected), if it has any of those."""
    ties_left = scored.ties
    with open(scored.path, "rb") as file:
        while file.peek(1):
            documents, ranks = pickle.load(file)
            tied = ranks == scored.limit
            stays = (ranks < scored.limit) | (tied & (tied.cumsum() <= ties_left))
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


def _with_our_fields(schema: parquet.Schema, rules: Rules, labelled: bool) -> parquet.Schema:
    """The schema with the filter's fields last, and typed even if no row has a value in them."""
    types = {"ppl": "float64", "oov": "int64", "diff": "float64"}
    if labelled:
        types["bucket"] = "string"
    ours = [(rules.prefix + name, kind) for name, kind in types.items()]
    others = [field for field in schema if field.name not in rules.fields]
    return parquet.arrow().schema(
        others + [x for x in ours if x[0] in rules.fields], schema.metadata
    )


def _records(data: bytes, rules: Rules) -> list[dict[str, Any]]:
    """Parse scored lines for Parquet. A malformed line becomes a field "malformed"."""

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
    """Whether the path's suffix is that of JSON Lines or of Parquet."""
    return suffixes(path)[0] in (*RECORD_SUFFIXES, parquet.SUFFIX)


def destinations(out: str, files: Sequence[File], as_json: bool) -> list[str]:
    """The name of each input's output: `out` itself, or a file in it if it is a folder."""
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
    """The name for a plain file's output as JSON Lines: a.txt.gz becomes a.jsonl.gz.

    Any other suffix stays, and so does .txt if the shorter name is `taken`.
    """
    form, compression = suffixes(name)
    stem = name[: len(name) - len(compression)]
    shorter = f"{stem[: -len(form)]}.jsonl{compression}"
    return shorter if form == ".txt" and shorter not in taken else f"{stem}.jsonl{compression}"


def refuse_sharing(kept: list[str], rejected: list[str]) -> None:
    """Refuse to write kept and rejected documents to the same file, other than /dev/null."""

    def real_paths(names: list[str]) -> set[str]:
        return {os.path.realpath("/dev/stdout" if name == "-" else name) for name in names}

    if shared := (real_paths(kept) & real_paths(rejected)) - {os.devnull}:
        raise ValueError(f"{min(shared)} cannot hold both the kept and the rejected documents")
