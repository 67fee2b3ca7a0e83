"""Where the store and the bundled data are, and how the store's files are written.

The store's folder may be a project of the user's, which other accounts can read. So what is written
there is private, and a name that is taken gives way to another.
"""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import platformdirs

from engine.core.errors import InputError, LayerscopeError

if TYPE_CHECKING:
    from filelock import BaseFileLock

_PACKAGE = Path(__file__).parent
# A wheel carries the data inside the package; a checkout keeps it beside.
BUNDLED = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent / "data"
BUNDLED_SETS = ("sentiment", "language", "code")
BUNDLED_CORPUS = "english"
TOY = "toy"  # A small built-in classifier, for the lens.
PRIVATE_FOLDER, PRIVATE_FILE = 0o700, 0o600
DRAFT = re.compile(r"\.[0-9a-f]{12}\.part")  # What `replace_file` writes to first.
RECENT_SECONDS = 60


def home() -> Path:
    """The store: the folder in LAYERSCOPE_HOME, else the user's data directory."""
    chosen = os.environ.get("LAYERSCOPE_HOME") or platformdirs.user_data_dir("layerscope")
    root = Path(chosen).expanduser().absolute()
    root.mkdir(mode=PRIVATE_FOLDER, parents=True, exist_ok=True)
    return root


def writable() -> bool:
    """Whether this account may change the store."""
    parts = (home(), home() / "results.lock")
    return all(os.access(part, os.W_OK) for part in parts if part.exists())


def require_writable() -> None:
    if not writable():
        raise LayerscopeError(
            f"The store {home()} is read-only: set LAYERSCOPE_HOME to a writable folder."
        )


def beside(path: Path) -> Path:
    """The name that the store uses where the user's own file has the usual one."""
    return path.with_name(f"layerscope-{path.name}")


def folder(name: str) -> Path:
    """A folder of the store. It is made on first use, unless the store is read-only."""
    path = home() / name
    if os.path.lexists(path) and not path.is_dir():
        path = beside(path)
    if not path.exists() and writable():
        path.mkdir(mode=PRIVATE_FOLDER, exist_ok=True)
    return path


def lock(path: Path) -> "BaseFileLock":
    """A lock that the system frees when its process dies. It never writes to its file."""
    from filelock import FileLock

    if not path.exists():
        path.touch(PRIVATE_FILE)
    return FileLock(path)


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
        draft.touch(PRIVATE_FILE)
        with draft.open("wb") as file:
            file.writelines(parts)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(place: Path, spare_recent: bool = False) -> None:
    """Remove what `replace_file` left in a folder when it was killed."""
    for draft in place.glob(".*.part"):
        with suppress(FileNotFoundError):
            spared = spare_recent and time.time() - draft.stat().st_mtime < RECENT_SECONDS
            if DRAFT.fullmatch(draft.name) and not spared:
                draft.unlink()
