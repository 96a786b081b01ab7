"""Parquet, a batch of rows at a time, through the `pyarrow` package."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

from tinyllm.extras import require
from tinyllm.files.compression import suffixes
from tinyllm.files.fields import routes

Rows = Any  # a pyarrow.RecordBatch
Schema = Any

SUFFIX, MAGIC = ".parquet", b"PAR1\x15"
FIRST_ROWS, MAX_ROWS = 256, 1 << 13  # in a batch
GROUP_BYTES = 1 << 24  # of a row group that is written


def is_named(path: str) -> bool:
    return suffixes(path)[0] == SUFFIX


def arrow() -> Any:
    require("pyarrow.parquet")
    return require("pyarrow")


@contextmanager
def as_value_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except (arrow().ArrowException, OverflowError) as error:
        raise ValueError(f"{doing}: {error}") from None


def schema_of(path: str) -> Schema:
    with as_value_errors("not a usable Parquet file"), open(path, "rb") as file:
        return arrow().parquet.read_schema(file)


def route_to(field: str, schema: Schema) -> list[str]:
    """The column, and then the members of structs, that a field's name stands for."""
    for route in routes(field):
        inside = schema
        for name in route:
            has_members = inside is schema or arrow().types.is_struct(inside)
            if not has_members or inside.get_field_index(name) < 0:
                break
            inside = inside.field(name).type
        else:
            return route
    raise ValueError(
        f"it has no column {field!r}; `field=` can name {', '.join(schema.names):.200}"
    )


def values(rows: Rows, field: str) -> list[Any]:
    column, *members = route_to(field, rows.schema)
    found = rows.column(column)
    for name in members:  # unlike `field`, `flatten` knows where the struct itself is null
        found = found.flatten()[found.type.get_field_index(name)]
    return list(found.to_pylist())


def batches(path: str, fields: Sequence[str] | None, size: int) -> Iterator[Rows]:
    """The columns that hold these fields, or all. Each batch has about `size` bytes of them."""
    with as_value_errors("damaged or cut short"), open(path, "rb") as source:
        # With a buffer, it does not read a column's whole row group at once.
        how = {"buffer_size": 1 << 20, "pre_buffer": False, "page_checksum_verification": True}
        file = arrow().parquet.ParquetFile(source, **how)
        names = fields and list({route_to(field, file.schema_arrow)[0] for field in fields})
        for rows in file.iter_batches(FIRST_ROWS, columns=names, use_threads=False):
            yield rows
            per_row = rows.nbytes // max(len(rows), 1) + 1
            file.reader.set_batch_size(min(size // per_row + 1, MAX_ROWS))


def only(rows: Rows, chosen: Any) -> Rows:
    with as_value_errors("its rows cannot be filtered"):
        return rows if chosen.all() else rows.filter(chosen)


def joint_schema(schemas: Sequence[Schema], *, widen: bool) -> Schema:
    """Every column of any. With `widen`, integers in one and floats in another become floats."""
    with as_value_errors("the inputs' columns do not fit in one Parquet file"):
        return arrow().unify_schemas(schemas, promote_options="permissive" if widen else "default")


def from_records(records: list[dict[str, Any]], schema: Schema | None = None) -> Rows:
    pa = arrow()
    with as_value_errors("these records cannot be Parquet, where a field has one type"):
        return pa.RecordBatch.from_struct_array(pa.array(records, schema and pa.struct(schema)))


def write(file: BinaryIO, schema: Schema, all_rows: Iterable[Rows]) -> None:
    """Columns that some rows lack are null there."""
    pa = arrow()

    def fitted(rows: Rows) -> Rows:
        if rows.schema.equals(schema):
            return rows
        columns = [
            rows.column(own.name).cast(own.type)
            if own.name in rows.schema.names
            else pa.nulls(len(rows), own.type)
            for own in schema
        ]
        return pa.RecordBatch.from_arrays(columns, schema=schema)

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
