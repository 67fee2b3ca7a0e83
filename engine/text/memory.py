"""Data that a user holds in memory, as a file that the store keeps like an upload."""

import io
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from engine.core.errors import InputError
from engine.core.limits import require_memory
from engine.text import files
from engine.text.cells import cell_text, listing
from engine.text.dataset import loaded_columns

Columns = list[tuple[Any, Any]]  # Each column's name and values. Names may still repeat.
ORDERED = (Sequence, Iterator, np.ndarray, pd.Series, pd.Index, pd.api.extensions.ExtensionArray)


def as_file(data: Any, labels: Any = None) -> tuple[str, bytes]:
    """The name and the content of a file that the readers read back as `data`.

    A numeric array or tensor becomes an .npz file for the `matrix` setting, with `labels` as y.
    These become a Parquet table: a DataFrame, a Series, a `datasets.Dataset`, a dict of columns,
    or a sequence of texts, of dicts or of (text, label) pairs. `labels` adds a column called label.
    """
    if _is_numeric_array(data):
        return "array.npz", _matrix_file(data, labels)
    stem, columns = _columns(data, labelled=labels is not None)
    if labels is not None:
        columns.append(("label", labels))
    return f"{stem}.parquet", _table_file(columns)


def _is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` for a class of a heavy library, which its instances have already imported."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _is_numeric_array(data: Any) -> bool:
    is_numbers = isinstance(data, np.ndarray) and data.dtype.kind in "fiub"
    return is_numbers or _is_instance(data, "torch", "Tensor")


def _matrix_file(array: Any, labels: Any) -> bytes:
    shape = list(array.shape)
    if labels is None or len(shape) not in (2, 3):
        raise InputError(
            "An array of numbers is probed as activations: give [example, feature], with or "
            f"without a layer axis, and labels. This one has shape {shape}.",
            "data",
        )
    names = [cell_text(value) for value in _values(labels, "The labels", one_each=True)]
    if len(names) not in shape[:-1]:
        raise InputError(f"There are {len(names):,} labels for an array of shape {shape}.", "data")
    require_memory(4 * array.nbytes, "Give fewer rows or layers.", "data")
    if not isinstance(array, np.ndarray):
        array = array.detach().cpu()
        if array.is_floating_point() and array.itemsize < 4:  # NumPy has no bfloat16.
            array = array.float()
        array = array.numpy()
    buffer = io.BytesIO()
    np.savez(buffer, X=np.ascontiguousarray(array), y=np.array(names))
    return buffer.getvalue()


def _columns(data: Any, labelled: bool) -> tuple[str, Columns]:
    """A name for the kind of data, and its columns."""
    if isinstance(data, pd.DataFrame):
        files.require_within_limits(len(data), data.memory_usage(index=False).sum())
        levels = [name for name in data.index.names if name is not None and name not in data]
        index = [(name, data.index.get_level_values(name)) for name in levels]
        return "dataframe", [*data.items(), *index]
    if any(_is_instance(data, "datasets", name) for name in ("DatasetDict", "IterableDatasetDict")):
        raise InputError(
            f"Give one split of this dataset, such as data['train']. It has {listing(data)}.",
            "data",
        )
    if _is_instance(data, "datasets", "Dataset"):
        return "dataset", list(loaded_columns(data).items())
    if isinstance(data, Mapping):
        return "columns", list(data.items())
    items = _values(data, "The data")
    present = [item for item in items if item is not None]
    if all(isinstance(item, str) for item in present):
        return "texts", [("text", data if isinstance(data, pd.Series) else items)]
    if all(isinstance(item, dict) for item in items):
        names = dict.fromkeys(name for item in items for name in item)
        return "records", [(name, [item.get(name) for item in items]) for name in names]
    if not labelled and all(map(_is_pair, items)):
        return "pairs", list(zip(("text", "label"), zip(*items, strict=True), strict=True))
    odd = next(item for item in present if not isinstance(item, str))
    raise InputError(
        "The data must be all texts, all dicts, or all (text, label) pairs with no other labels, "
        f"but it holds {listing([str(odd)])} ({type(odd).__name__}).",
        "data",
    )


def _is_pair(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2 and isinstance(item[0], str | None)


def _values(column: Any, subject: str, one_each: bool = False) -> list[Any]:
    """The items of an ordered collection as plain Python values. `subject` names it in an error."""
    ordered = isinstance(column, ORDERED) or _is_numeric_array(column)
    if not ordered or isinstance(column, str | bytes) or getattr(column, "ndim", 1) == 0:
        raise InputError(
            f"{subject} must have a value for each row, as a list or an array does, and cannot be "
            f"of type {type(column).__name__}.",
            "data",
        )
    if isinstance(column, Iterator):
        column = list(islice(column, files.MAX_ROWS + 1))
    files.require_within_limits(len(column), getattr(column, "nbytes", 0))
    values = [_plain(item) for item in (column.tolist() if hasattr(column, "tolist") else column)]
    if one_each and any(isinstance(value, list | dict) for value in values):
        raise InputError(f"{subject} must be one plain value for each row.", "data")
    return values


def _plain(value: Any) -> Any:
    """A value with NumPy's, pandas' and torch's types replaced by Python's, and None if missing."""
    if isinstance(value, str):
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item) for item in value]
    return None if pd.isna(value) is True else value


def _table_file(columns: Columns) -> bytes:
    indexes = [values.index for _, values in columns if isinstance(values, pd.Series)]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise InputError(
            "These Series have different indexes, so their rows may not match. Join them in one "
            "DataFrame, or pass .to_numpy() to match them by position.",
            "data",
        )
    arrays: dict[str, pa.Array] = {}
    n_bytes = 0
    for key, column in columns:
        name = " ".join(map(str, key)).strip() if isinstance(key, tuple) else str(key)
        if name in arrays:
            raise InputError(f"The data would have two columns called {name!r}.", "data")
        arrays[name] = _stored_column(_values(column, f"Column {name!r}"), name, n_bytes)
        n_bytes += arrays[name].nbytes
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"The columns differ in length: {listing(lengths.items())}.", "data")
    if not any(lengths.values()):
        raise InputError("The data has no rows.", "data")
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(arrays), buffer)
    return buffer.getvalue()


def _stored_column(values: list[Any], name: str, bytes_so_far: int) -> pa.Array:
    """A column as text, which holds mixed types too, or as JSON if it has lists or objects."""
    structured = any(isinstance(value, list | dict) for value in values)
    cells, n_bytes = [], bytes_so_far
    for value in values:
        cell = json.dumps(value, default=str) if structured else cell_text(value)
        n_bytes += len(cell)
        files.require_within_limits(0, n_bytes)
        cells.append(cell)
    try:
        return pa.array(cells, pa.json_() if structured else pa.string())
    except UnicodeEncodeError as error:
        raise InputError(f"Column {name!r} has half of a surrogate pair.", "data") from error
