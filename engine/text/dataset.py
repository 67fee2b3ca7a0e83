"""A Hugging Face dataset as columns: from the hub, a folder of data files, or `save_to_disk`."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from engine.core.errors import InputError
from engine.text import files
from engine.text.arrow import columns_of, with_class_names
from engine.text.cells import listing

BATCH_ROWS = 1000
SLICE_ADVICE = "Give a slice as the part, such as train[:5000]."


def dataset_columns(source: str, part: str | None, encoding: str) -> dict[str, list[Any]]:
    """`part` is "config", "split" or "config:split". A split may be "train[:5000]" or "a+b"."""
    try:
        return columns_of(_read(source, part or "", encoding))
    except InputError:
        raise
    except Exception as error:  # The hub, the network and each file format have their own.
        cause = error.__cause__ or error
        if isinstance(cause, UnicodeError):
            message = f"A file in {source} is not {encoding.upper()}. Set the encoding to its own."
            raise InputError(message, "encoding") from error
        said = " ".join(str(error).split())[:400]
        raise InputError(f"{source} is neither a file nor a dataset that loads: {said}") from error


def loaded_columns(dataset: Any) -> dict[str, list[Any]]:
    """The columns of a `datasets.Dataset`, after any select, shuffle or filter."""
    if dataset.format["type"] == "custom":
        raise InputError("This dataset has a transform. Apply it with .map() first.", "data")
    files.require_within_limits(len(dataset))
    return columns_of(_joined(_batches(dataset, 0, len(dataset))))


def _read(source: str, part: str, encoding: str) -> pa.Table:
    import datasets  # Takes a second to import.

    config, selection = _config_and_selection(source, part)
    names = [piece.partition("[")[0].strip() for piece in selection.split("+")]
    splits = _open_splits(source, config, names, encoding)
    if not selection:
        selection = next(iter(splits)) if len(splits) == 1 else "train"
        names = [selection]
    if missing := [name for name in names if name not in splits]:
        raise InputError(
            f"{source} has no split or config {missing[0]!r}. Its splits are {listing(splits)}.",
            "part",
        )
    try:
        instruction = datasets.ReadInstruction.from_spec(selection)
    except ValueError as error:
        raise InputError(f"{selection!r} is not a split. {SLICE_ADVICE}", "part") from error
    # Only a share, or a count from the end, needs the length of a stream.
    lengths = {
        name: _length(splits[name], name) if re.search("[%-]", selection) else sys.maxsize
        for name in names
    }
    if "[" not in selection:
        for name in names:
            if stated := _stated_size(splits[name], name):
                files.require_within_limits(stated.num_examples, stated.num_bytes, SLICE_ADVICE)
    return _joined(
        batch
        for rows in instruction.to_absolute(lengths)
        for batch in _batches(splits[rows.splitname], rows.from_, rows.to)
    )


def _is_saved(source: str) -> bool:
    """Whether the source is a folder that `save_to_disk` wrote."""
    return any(Path(source, name).is_file() for name in ("state.json", "dataset_dict.json"))


def _config_and_selection(source: str, part: str) -> tuple[str | None, str]:
    import datasets

    if both := re.fullmatch(r"([^:\[]*):(.*)", part):
        return both[1] or None, both[2]
    is_split = re.fullmatch(r"|train|validation|test|.*[\[+].*", part) or _is_saved(source)
    if not is_split and part in datasets.get_dataset_config_names(source):
        return part, ""
    return None, part


def _open_splits(
    source: str, config: str | None, wanted: list[str], encoding: str
) -> dict[str, Any]:
    """A dataset's splits by name. Only one that is known to be small is downloaded whole."""
    import datasets

    if _is_saved(source):
        saved = datasets.load_from_disk(source)
        return saved if isinstance(saved, dict) else {str(saved.split or "train"): saved}
    builder = datasets.load_dataset_builder(source, config)
    options: dict[str, Any] = {}
    if encoding != "utf-8" and hasattr(builder.config, "encoding"):
        options["encoding"] = encoding
    if Path(source).is_dir():
        if builder.name == "csv":  # Or pandas takes the texts and labels NA and None for gaps.
            options.update(keep_default_na=False, na_values=[""])
        # With no README, the library takes validation_matched.csv for a part of "validation".
        unknown = [name for name in wanted if name and name not in builder.config.data_files]
        if unknown and all(found := [_files_named(Path(source), name) for name in wanted]):
            options["data_files"] = dict(zip(wanted, found, strict=True))
    elif 0 < (builder.info.download_size or 0) <= files.MAX_BYTES:
        return datasets.load_dataset(source, config, **options)
    return datasets.load_dataset(source, config, streaming=True, **options)


def _files_named(folder: Path, split: str) -> list[str]:
    """The files of a split, such as dev.csv, dev-00001.parquet or dev/0001.parquet."""
    named = re.compile(rf"(^|/){re.escape(split)}[-./]")
    paths = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return sorted(path for path in paths if named.search(path) and not path.startswith("."))


def _stated_size(split: Any, name: str) -> Any:
    """What a dataset's card says of the size of a stream, or None."""
    stated = (split.info.splits or {}).get(name)
    return stated if stated and stated.num_examples and not hasattr(split, "__len__") else None


def _length(split: Any, name: str) -> int:
    if hasattr(split, "__len__"):
        return len(split)
    if stated := _stated_size(split, name):
        return stated.num_examples
    return len(_joined(_batches(split, 0, sys.maxsize)))


def _batches(split: Any, start: int, stop: int) -> Iterator[pa.Table]:
    """Rows `start` to `stop` of a split. Nothing after their last batch is read."""
    seen = 0
    for batch in split.with_format("arrow").iter(BATCH_ROWS):
        rows = batch[max(start - seen, 0) : min(stop - seen, len(batch))]
        if len(rows):
            schema = split.features.arrow_schema if split.features else rows.schema
            yield with_class_names(rows, schema)
        seen += len(batch)
        if seen >= stop:
            return


def _joined(batches: Iterator[pa.Table]) -> pa.Table:
    kept, n_rows, n_bytes = [], 0, 0
    for batch in batches:
        n_rows += len(batch)
        n_bytes += batch.nbytes
        files.require_within_limits(n_rows, n_bytes, SLICE_ADVICE)
        kept.append(batch)
    return pa.concat_tables(kept, promote_options="permissive") if kept else pa.table({})
