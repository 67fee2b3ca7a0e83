"""Parquet files and Arrow tables as columns, with the class names that `datasets` stores."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from engine.core.errors import InputError
from engine.text.files import require_within_limits


def parquet_columns(path: Path) -> dict[str, list[Any]]:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            n_bytes = sum(group.total_byte_size for group in groups)
            require_within_limits(file.metadata.num_rows, n_bytes)
            return columns_of(with_class_names(file.read(), file.schema_arrow))
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path.name} is not a readable Parquet file: {error}") from error


def columns_of(table: pa.Table) -> dict[str, list[Any]]:
    """Each column's values. A column of the JSON type gives the values that it spells."""
    columns = table.to_pydict()
    for column in table.schema:
        if isinstance(column.type, pa.JsonType):
            columns[column.name] = [json.loads(cell or "null") for cell in columns[column.name]]
    return columns


def with_class_names(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with class numbers replaced by the names in the schema's metadata.

    The number -1 marks a row with no label, and becomes a missing value.
    """
    stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = stored.get("info", {}).get("features") or {}
    for index, column in enumerate(table.schema):
        feature = features.get(column.name, {})
        is_class = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        if not is_class or not pa.types.is_integer(column.type):
            continue
        names: dict[int | None, str | None] = {None: None, -1: None}
        names.update(enumerate(feature["names"]))
        values = [names.get(number, str(number)) for number in table[index].to_pylist()]
        table = table.set_column(index, column.name, pa.array(values, pa.string()))
    return table
