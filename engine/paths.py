"""Where the store and the bundled data are."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs

from engine.core.errors import InputError

_PACKAGE = Path(__file__).parent
# A wheel carries the data inside the package; a checkout keeps it beside.
BUNDLED = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent / "data"
BUNDLED_SETS = ("sentiment", "language", "code")
BUNDLED_CORPUS = "english"
TOY = "toy"  # A small built-in classifier, for the lens.


def home() -> Path:
    """The store: the folder in LAYERSCOPE_HOME, else the user's data directory."""
    chosen = os.environ.get("LAYERSCOPE_HOME") or platformdirs.user_data_dir("layerscope")
    root = Path(chosen).expanduser().absolute()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds the user's text.
    return root


def folder(name: str) -> Path:
    """A folder of the store, made on first use."""
    path = home() / name
    path.mkdir(exist_ok=True)
    return path


def new_folder(path: Path) -> None:
    """Make a folder for an export. Nothing of the user's is written over."""
    if path.exists() and any(path.iterdir()):
        raise InputError(f"{path} is not empty.")
    path.mkdir(parents=True, exist_ok=True)


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """A file for an export. Nothing is written over, and nothing half done is left."""
    if path.exists():
        raise InputError(f"{path} exists already.")
    with path.open("xb") as file:
        try:
            yield file
            file.flush()
        except BaseException:
            path.unlink()
            raise


def replace_file(path: Path, *parts: bytes) -> None:
    """Write a file so that a reader sees either all of the old content or all of the new."""
    draft = path.with_name(f".{os.urandom(6).hex()}.part")
    try:
        with draft.open("wb") as file:
            file.writelines(parts)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
