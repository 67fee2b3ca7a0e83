"""Run folders in a zip file, for another store to import."""

import re
import shutil
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import duckdb

from engine import paths
from engine.analyses import ANALYSES
from engine.core.errors import InputError
from engine.core.limits import require_disk
from engine.store import database, folders, queries, schema

MEMBER = re.compile(
    r"([a-z][a-z0-9-]{0,63})/(manifest\.json|tables/[a-z_]+\.parquet|[a-z_]+\.safetensors)"
)
CLUTTER = re.compile(r".*/|__MACOSX/.*|(.*/)?\.DS_Store")  # Added when a folder is zipped again.


def run_folders(run_id: str) -> list[Path]:
    """A run's folder, and those of its follow-ups."""
    folder = queries.find_folder(run_id)
    return [folder, *map(queries.find_folder, queries.follow_ups(folder.name))]


def export_run(run_id: str, path: str | Path) -> None:
    """Write a run and its follow-ups to a new zip file."""
    sources = run_folders(run_id)
    with paths.new_file(Path(path)) as file:
        pack(sources, file)


def pack(sources: Sequence[Path], file: BinaryIO) -> None:
    """Parquet is compressed already, and weights do not compress."""
    with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
        for folder in sources:
            for path in sorted(folder.rglob("*")):
                if MEMBER.fullmatch(name := path.relative_to(folder.parent).as_posix()):
                    archive.write(path, name)


def import_runs(source: str | Path | BinaryIO) -> dict[str, bool]:
    """Add an archive's runs, all or none. Returns each id, and whether it is new here."""
    database.require_usable()
    try:
        with zipfile.ZipFile(source) as archive, ExitStack() as published:
            members = _members(archive)
            size = sum(entry.file_size for entries in members.values() for entry in entries)
            require_disk(size, paths.home(), "The archive was not imported.")
            added = {run_id: not folders.locate(run_id) for run_id in members}
            for run_id in filter(added.get, members):
                draft = published.enter_context(folders.staged(run_id))
                (draft / "tables").mkdir()
                for entry in members[run_id]:
                    target = draft.parent / entry.filename
                    with archive.open(entry) as content, target.open("wb") as file:
                        shutil.copyfileobj(content, file)
                _verify(draft)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
        raise InputError(f"The archive is damaged ({error}). Nothing was imported.") from error
    database.commit_if_free()
    return added


def _members(archive: zipfile.ZipFile) -> dict[str, list[zipfile.ZipInfo]]:
    members = defaultdict(list)
    for entry in archive.infolist():
        if found := MEMBER.fullmatch(entry.filename):
            members[found[1]].append(entry)
        elif not CLUTTER.fullmatch(entry.filename):
            raise InputError(
                f"The archive holds {entry.filename[:80]!r}, which is no part of a run folder. "
                "Nothing was imported."
            )
    if not members:
        raise InputError("The archive holds no run.")
    return members


def _verify(folder: Path) -> None:
    """Read the run as the store and a report would, on a database in memory."""
    try:
        manifest = folders.read_manifest(folder)
        with duckdb.connect(config=database.OFFLINE) as trial:
            schema.upgrade(trial)
            database.insert(trial, folder)
        analysis = ANALYSES[manifest["kind"]]
        analysis.config(**manifest["config"])
        analysis.report(folders.read_tables(folder))
    except Exception as error:  # Any part of it may be missing, or of another type.
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise InputError(
            f"{folder.name} cannot be read ({cause}). Nothing was imported."
        ) from error
