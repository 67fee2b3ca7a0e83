"""Private folders in the store for work in progress, and the removal of what kills leave there."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import Timeout

from engine import paths

# Before schema version 3, a draft was staging/<process id>-<random letters>/<run id>.
OLD_SCRATCH = re.compile(r"(\d{1,7})-[a-z0-9_]{8}")
OLD_DRAFT = re.compile(r"[a-z]+-[0-9a-f]{8}|example-[a-z-]+")


def root() -> Path:
    """The part of `staging/` that holds nothing but Layerscope's own files."""
    path = paths.folder("staging") / ".layerscope"
    path.mkdir(mode=paths.PRIVATE_FOLDER, exist_ok=True)
    return path


def spill() -> Path:
    """Where a large query overflows. It belongs to whoever holds the database's lock."""
    return root() / "spill"


@contextmanager
def scratch() -> Iterator[Path]:
    """A new folder that is removed when the block ends. Its lock says that it is in use."""
    sweep()
    folder = root() / os.urandom(6).hex()
    with paths.lock(folder.with_suffix(".lock")):
        try:
            folder.mkdir(mode=paths.PRIVATE_FOLDER)
            yield folder
        finally:
            _remove(folder)


def sweep() -> None:
    """Remove the scratch folders of processes that were killed."""
    for folder in set(root().glob("*/")) - {spill()}:
        with suppress(Timeout), paths.lock(folder.with_suffix(".lock")).acquire(timeout=0):
            _remove(folder)
    for folder in paths.folder("staging").glob("*/"):
        with suppress(OSError):
            if _is_old_leftover(folder):
                shutil.rmtree(folder)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.with_suffix(".lock").unlink(missing_ok=True)


def _is_old_leftover(folder: Path) -> bool:
    named = OLD_SCRATCH.fullmatch(folder.name)
    if not named or psutil.pid_exists(int(named[1])):
        return False
    drafts = list(folder.iterdir())
    return bool(drafts) and all(
        OLD_DRAFT.fullmatch(draft.name) and (draft / "tables").is_dir() for draft in drafts
    )
