"""The user's own activations: an .npy, .npz or safetensors file, and a label for each row."""

import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import xxhash
from jaxtyping import Float
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from engine.analyses.probes.config import MATRIX_SUFFIXES, ProbeConfig
from engine.analyses.probes.inputs.examples import Examples, labelled_examples
from engine.analyses.probes.inputs.labels import label_columns, table_of
from engine.core.errors import InputError
from engine.core.limits import require_memory
from engine.paths import BUNDLED_SETS
from engine.text.tables import ROLE_NAMES, Table, cell_text, fold, listing

LAYER = re.compile(r"(?:^|layers?|blocks?|[\W_]|(?<![a-z])[hl])(\d+)(?![a-z\d])", re.IGNORECASE)
ROW = "row of the matrix"
NAMES = {"label": ROLE_NAMES["label"] | {"y"}, "group": ROLE_NAMES["group"] | {"groups"}}
Matrix = Float[Tensor, "example feature"]


def read_matrix(config: ProbeConfig, path: Path) -> tuple[dict[int, Matrix], Examples]:
    """The labelled rows of each layer, and their labels: the file's own, or those of `data`."""
    arrays = {
        name: array.ravel() if array.shape[1:] == (1,) and name != "X" else array
        for name, array in _arrays(path).items()
    }
    table, config = _label_table(config, path, arrays)
    count = len(table.lines)
    layers = _layers({k: v for k, v in arrays.items() if v.ndim > 1}, count, path.name)
    numbered = replace(table, columns=table.columns | {ROW: list(map(str, range(count)))})
    columns = label_columns(numbered, config, ROW)
    rows = np.array(list(map(int, columns[0].texts)))
    matrices, digests = {}, [xxhash.xxh3_64() for _ in rows]
    for layer, array in layers.items():
        values = array[rows].astype(np.float64 if array.dtype == np.float64 else np.float32)
        if len(bad := np.flatnonzero(~np.isfinite(values).all(1))):
            raise _refusal(f"Row {listing(rows[bad].tolist())} (from 0) has a NaN or an infinity.")
        for digest, row in zip(digests, np.ascontiguousarray(values), strict=True):
            digest.update(row.data)
        matrices[layer] = torch.from_numpy(values)
    hashes = pd.Series([digest.hexdigest() for digest in digests])
    columns[0] = replace(columns[0], texts=hashes.tolist())
    examples = labelled_examples(columns, torch.tensor(hashes.factorize()[0]), "row")
    return matrices, replace(
        examples, columns=(None, *examples.columns[1:]), texts=None, matrices=[*matrices.values()]
    )


def _arrays(path: Path) -> dict[str, np.ndarray]:
    suffix = path.suffix.lower()
    if not path.is_file() or suffix not in MATRIX_SUFFIXES:
        raise _refusal(f"{path} is not a file that ends in {', '.join(MATRIX_SUFFIXES)}.")
    try:
        size = path.stat().st_size
        if suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                size = sum(entry.file_size for entry in archive.infolist())
        require_memory(4 * size, "Save fewer rows or layers.", "matrix")
        if suffix == ".safetensors":
            tensors = load_file(path).items()
            return {k: (v.float() if v.dtype == torch.bfloat16 else v).numpy() for k, v in tensors}
        loaded: Any = np.load(path, allow_pickle=False)
        return {"X": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except InputError:
        raise
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, SafetensorError) as error:
        cause = "it is damaged, or holds Python objects" if "pickle" in str(error) else error
        raise _refusal(f"{path.name} cannot be read: {cause}.") from error


def _label_table(
    config: ProbeConfig, path: Path, arrays: dict[str, np.ndarray]
) -> tuple[Table, ProbeConfig]:
    """The table of labels, and the config with the columns that the arrays' names imply."""
    if config.data not in BUNDLED_SETS:
        return table_of(config), config
    lengths = {size for array in arrays.values() if array.ndim > 1 for size in array.shape[:2]}
    vectors = {name: array for name, array in arrays.items() if array.ndim == 1}
    named = {role: [x for x in vectors if fold(x) in names] for role, names in NAMES.items()}
    if len(named["label"]) > 1 and not config.label_column:
        raise InputError(f"Name the labels: {listing(named['label'])}.", "label_column")
    sizes = [len(vectors[x]) for x in named["label"]] or [
        len(x) for x in vectors.values() if len(x) in lengths
    ]
    if not sizes:
        raise InputError(
            f"{path.name} holds no labels. Add an array called y, or give a table with a row for "
            "each of its rows.",
            "data",
        )
    count = max(sizes)
    if uneven := [x for x in named["group"] if len(vectors[x]) != count]:
        raise _refusal(f"The array {listing(uneven)} is not as long as the {count:,} labels.")
    columns = {k: list(map(cell_text, v.tolist())) for k, v in vectors.items() if len(v) == count}
    implied = {f"{role}_column": names[0] for role, names in named.items() if names}
    unset = {field: name for field, name in implied.items() if not getattr(config, field)}
    return Table(columns, range(count)), config.model_copy(update=unset)


def _layers(arrays: dict[str, np.ndarray], count: int, name: str) -> dict[int, np.ndarray]:
    if len(arrays) == 1 and (array := next(iter(arrays.values()))).ndim == 3:
        if array.shape[0] == array.shape[1] == count:
            raise _refusal("Its first two axes are equally long, so the layers cannot be told.")
        layers = dict(enumerate(array.swapaxes(0, 1) if len(array) == count else array))
    else:
        unnumbered = ["0"] if len(arrays) == 1 else []
        numbers = [LAYER.findall(key) or unnumbered for key in arrays]
        layers = {int(n[0]): x for n, x in zip(numbers, arrays.values(), strict=True) if n}
        if not layers or len(layers) < len(arrays):
            raise _refusal(
                f"{name} must hold one matrix, or one for each layer with its number in the name; "
                f"it has {listing(arrays) or 'none'}."
            )
    for array in layers.values():
        if array.ndim != 2 or len(array) != count or array.dtype.kind not in "fiub":
            raise _refusal(
                f"There are {count:,} labels, so a layer must be {count:,} rows of numbers, not "
                f"{array.dtype} of shape {list(array.shape)}."
            )
    return dict(sorted(layers.items()))


def _refusal(message: str) -> InputError:
    return InputError(message, "matrix")
