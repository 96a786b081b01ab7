"""Parquet, a batch of rows at a time, through the `pyarrow` package."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, BinaryIO

import numpy as np

from tinyllm.common.extras import require
from tinyllm.common.printing import record_json
from tinyllm.files.compression import suffixes
from tinyllm.files.fields import follow, routes

Rows = Any  # a pyarrow.RecordBatch
Schema = Any

SUFFIX, MAGIC = ".parquet", b"PAR1\x15"
FIRST_ROWS, MAX_ROWS = 256, 1 << 13  # in a batch
GROUP_BYTES = 1 << 24  # of a row group that is written


def is_named(path: str) -> bool:
    """Whether the path's suffix says Parquet."""
    return suffixes(path)[0] == SUFFIX


def arrow() -> Any:
    """The `pyarrow` module, with its `parquet` submodule loaded."""
    require("pyarrow.parquet")
    return require("pyarrow")


@contextmanager
def as_value_errors(doing: str) -> Iterator[None]:
    """Turn pyarrow's errors in the block into a ValueError that begins with `doing`."""
    try:
        yield
    except (arrow().ArrowException, OverflowError, UnicodeEncodeError) as error:
        raise ValueError(f"{doing}: {error}") from None


def _opened(source: BinaryIO) -> Any:
    return arrow().parquet.ParquetFile(
        source,
        buffer_size=1 << 20,  # or it would read a column's whole row group at once
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # in nanoseconds, Spark's year 9999 would wrap around
    )


def schema_of(path: str) -> Schema:
    """The file's schema, with a column added for row labels that pandas stored only as a range."""
    with as_value_errors("not a usable Parquet file"), open(path, "rb") as file:
        schema = _opened(file).schema_arrow
    if (label_range := _range_index(schema)) is None:
        return schema
    notes, name = schema.pandas_metadata, label_range[0]
    described = {
        "field_name": name,
        "pandas_type": "int64",
        "numpy_type": "int64",
        "metadata": None,
    }
    notes["columns"].append({"name": notes["index_columns"][0]["name"], **described})
    metadata = schema.metadata | {b"pandas": json.dumps(notes | {"index_columns": [name]})}
    return schema.append(arrow().field(name, "int64")).with_metadata(metadata)


def _range_index(schema: Schema) -> tuple[str, int, int] | None:
    """The column name, start and step of pandas' range of row labels. None for plain 0, 1, 2."""
    match schema.pandas_metadata:
        case {
            "columns": list(),
            "index_columns": [{"name": name, "start": int(start), "step": int(step)}],
        }:
            if (name, start, step) != (None, 0, 1):
                is_free = isinstance(name, str) and name not in schema.names
                return name if is_free else "__index_level_0__", start, step
    return None


def route_to(field: str, schema: Schema) -> list[str]:
    """The column, and then the members of its structs, that a field's name stands for."""
    for route in routes(field):
        inside = schema
        for name in route:
            while inside is not schema and _is_list(inside):
                inside = inside.value_type
            has_members = inside is schema or arrow().types.is_struct(inside)
            if not has_members or inside.get_field_index(name) < 0:
                break
            inside = inside.field(name).type
        else:
            return route
    raise ValueError(f"it has no column {field!r}; it has {', '.join(schema.names):.200}")


def _is_list(kind: Any) -> bool:
    types = arrow().types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def values(rows: Rows, field: str) -> list[Any]:
    """The field's value in each row, as Python objects."""
    column, *members = route_to(field, rows.schema)
    array = rows.column(column)
    while members and not _is_list(array.type):
        # Unlike `field`, `flatten` knows where the struct itself is null.
        array = array.flatten()[array.type.get_field_index(members.pop(0))]
    try:
        found: list[Any] = array.to_pylist()
    except OverflowError as error:  # as for a date past the year 9999
        raise ValueError(f"the column {field!r} cannot be read: {error}") from None
    return [follow(value, members) for value in found] if members else found


def json_lines(rows: Rows) -> bytes:
    """The rows as JSON Lines. A column that JSON cannot hold is refused by its name."""
    pa = arrow()
    faults = ValueError, OverflowError, pa.ArrowException

    def lines(rows: Rows) -> bytes:
        for column in rows.columns:
            if column.type == pa.time64("ns"):  # Python would drop the nanoseconds without a word
                column.cast(pa.time64("us"))
        return "".join(record_json(row) + "\n" for row in rows.to_pylist()).encode()

    try:
        return lines(rows)
    except faults:
        for i, name in enumerate(rows.schema.names):
            try:
                lines(rows.select([i]))
            except faults as error:
                raise ValueError(
                    f"JSON cannot hold the column {name!r}, so write Parquet instead: {error}"
                ) from None
        raise


def batches(path: str, fields: Sequence[str] | None, size: int) -> Iterator[Rows]:
    """Read the columns that hold these fields, or all, in batches of about `size` bytes."""
    schema, done = schema_of(path), 0
    wanted = schema.names if fields is None else [route_to(field, schema)[0] for field in fields]
    with as_value_errors("damaged or cut short"), open(path, "rb") as source:
        file = _opened(source)
        label_range = _range_index(file.schema_arrow)
        names = fields and [name for name in file.schema_arrow.names if name in wanted]
        for rows in file.iter_batches(FIRST_ROWS, columns=names, use_threads=False):
            if label_range:
                name, start, step = label_range
                labels = start + step * np.arange(done, done + len(rows), dtype=np.int64)
                rows = rows.append_column(name, arrow().array(labels))
            yield rows
            done, per_row = done + len(rows), rows.nbytes // max(len(rows), 1) + 1
            file.reader.set_batch_size(min(size // per_row + 1, MAX_ROWS))


def only(rows: Rows, chosen: Any) -> Rows:
    """The rows for which the mask `chosen` is true."""
    try:
        return rows if chosen.all() else rows.filter(chosen)
    except NotImplementedError:  # as for string_view
        kept = [rows.slice(i, 1) for i in chosen.nonzero()[0]]
        return arrow().concat_batches([rows.slice(0, 0), *kept])


def joint_schema(schemas: Sequence[Schema]) -> Schema:
    """A schema with every column of any of these. Where types differ, it has the wider."""
    with as_value_errors("the inputs' columns do not fit in one Parquet file, so write to DIR/"):
        return arrow().unify_schemas(schemas, promote_options="permissive")


def from_records(records: list[dict[str, Any]], schema: Schema | None = None) -> Rows:
    """Records as rows. Without a schema, types are inferred, and a field of two is refused."""
    pa, columns = arrow(), {}
    for name in schema.names if schema else dict.fromkeys(chain.from_iterable(records)):
        column = [record.get(name) for record in records]
        fault = (
            f"the field {name!r} does not fit in Parquet, where a field has one type, "
            f"so write JSON Lines instead"
        )
        with as_value_errors(fault):
            columns[name] = pa.array(column, schema.field(name).type if schema else None)
        if not schema and _has_boolean_as_float(column, columns[name].type):
            raise ValueError(f"{fault}: it has both numbers and true or false")
    with as_value_errors("it cannot be Parquet"):
        return pa.RecordBatch.from_pydict(columns, schema)


def _has_boolean_as_float(column: list[Any], kind: Any) -> bool:
    """Whether Arrow took true for 1.0, as it does after a float. It refuses other mixtures."""
    types = arrow().types
    if types.is_list(kind):
        items = list(chain.from_iterable(filter(None, column)))
        return _has_boolean_as_float(items, kind.value_type)
    if types.is_struct(kind):
        return any(
            _has_boolean_as_float(
                [struct.get(member.name) for struct in column if struct], member.type
            )
            for member in kind
        )
    return bool(types.is_floating(kind)) and bool in map(type, column)


def write(file: BinaryIO, schema: Schema, all_rows: Iterable[Rows]) -> None:
    """Write batches of rows as one Parquet file. A column that a batch lacks is null there."""
    pa = arrow()

    def fitted(rows: Rows) -> Rows:
        if rows.schema.equals(schema):
            return rows
        return pa.RecordBatch.from_arrays([column(rows, field) for field in schema], schema=schema)

    def column(rows: Rows, field: Any) -> Any:
        if field.name not in rows.schema.names:
            return pa.nulls(len(rows), field.type)
        with as_value_errors(f"the column {field.name!r} fits no one type, so write to DIR/"):
            return rows.column(field.name).cast(field.type)

    with as_value_errors("it cannot be Parquet"), pa.parquet.ParquetWriter(file, schema) as writer:
        held, size = [], 0
        for rows in map(fitted, all_rows):
            held.append(rows)
            size += rows.nbytes
            if size >= GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(held, schema))
                held, size = [], 0
        if held:
            writer.write_table(pa.Table.from_batches(held, schema))
