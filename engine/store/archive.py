"""Run folders in a zip file, for another store to import."""

import re
import shutil
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import duckdb

from engine import paths
from engine.analyses import ANALYSES
from engine.core.errors import InputError
from engine.core.limits import require_disk
from engine.core.outcome import StoredRun
from engine.store import database, editing, folders, migrations, portable, queries

MEMBER = re.compile(
    r"([a-z][a-z0-9-]{0,63})/(tables/\w+\.parquet|[^/\x00]+\.safetensors|[^/\x00]+\.json)"
)
CLUTTER = re.compile(r".*/|__MACOSX/.*|(.*/)?\.DS_Store")  # Added when a folder is zipped again.


@dataclass(frozen=True)
class Arrival:
    """What an import did with one of an archive's runs."""

    new: bool
    sentence: str


def run_folders(run_id: str) -> list[Path]:
    """A run's folder, and those of its follow-ups."""
    folder = queries.find_folder(run_id)
    return [folder, *map(queries.find_folder, queries.follow_ups(folder.name))]


def export_run(run_id: str, path: str | Path) -> None:
    """Write a run and its follow-ups to a new zip file."""
    sources = run_folders(run_id)
    with paths.new_file(Path(path)) as file:
        pack(sources, file)


def pack(sources: Sequence[Path], file: BinaryIO, keep_paths: bool = False) -> None:
    """Zip some run folders. `keep_paths` is for runs on their way back to their own store.

    Nothing is compressed: Parquet is already, and weights do not shrink.
    """
    with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
        for folder in sources:
            with TemporaryDirectory() as scratch:
                files = _files_of(folder)
                if not keep_paths:
                    portable.copy_without_paths(folder, Path(scratch, folder.name))
                    files |= _files_of(Path(scratch, folder.name))
                for name, path in files.items():
                    archive.write(path, name)


def _files_of(folder: Path) -> dict[str, Path]:
    """The files of a run folder that an archive carries, by their names in it."""
    found = {path.relative_to(folder.parent).as_posix(): path for path in folder.rglob("*")}
    return {name: found[name] for name in sorted(found) if MEMBER.fullmatch(name)}


def import_runs(source: str | Path | BinaryIO) -> dict[str, bool]:
    """Add an archive's runs, all or none. Returns each id, and whether it is new here."""
    return {run_id: arrival.new for run_id, arrival in import_archive(source).items()}


def import_archive(source: str | Path | BinaryIO) -> dict[str, Arrival]:
    """Add an archive's runs, all or none, and say what became of each."""
    database.require_usable()
    with folders.staged() as batch:
        drafts = _unpack(source, batch)
        _verify(drafts)
        theirs = {draft.name: folders.stored_at(draft) for draft in drafts}
        ours = {x.name: folders.stored_at(x) for x in filter(None, map(folders.locate, theirs))}
        for run_id, run in ours.items():
            if run.manifest["created"] != theirs[run_id].manifest["created"]:
                raise InputError(
                    f"Another run here has the id {run_id}. Delete it to make room for the "
                    "archive's. Nothing was imported."
                )
        arrivals = {run_id: Arrival(True, f"Imported {run_id}.") for run_id in theirs}
        for run_id, run in ours.items():
            remarks = _merge_annotations(run, theirs[run_id])
            arrivals[run_id] = Arrival(False, " ".join([f"{run_id} is here already.", *remarks]))
            shutil.rmtree(batch / run_id)
    database.commit_if_free()
    return arrivals


def _unpack(source: str | Path | BinaryIO, batch: Path) -> list[Path]:
    """Extract an archive, and return its run folders."""
    try:
        with zipfile.ZipFile(source) as archive:
            members = _members(archive)
            entries = [entry for own in members.values() for entry in own]
            size = sum(entry.file_size for entry in entries)
            require_disk(size, paths.home(), "The archive was not imported.")
            for entry in entries:
                archive.extract(entry, batch)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
        raise InputError(f"The archive is damaged ({error}). Nothing was imported.") from error
    return [batch / run_id for run_id in members]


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


def _verify(drafts: list[Path]) -> None:
    """Read each run as the store and a report would, on a database in memory."""
    with duckdb.connect(config=database.OFFLINE) as trial:
        migrations.upgrade_database(trial)
        for folder in drafts:
            try:
                database.insert(trial, [folder])
                run = folders.stored_at(folder)
                listed = run.manifest.get("tables", [])
                if lost := [x for x in listed if not (folder / f"tables/{x}.parquet").exists()]:
                    raise ValueError(f"it lacks the table {lost[0]}")
                if not folders.is_run(folder):
                    raise ValueError("its manifest is not Layerscope's")
                analysis = ANALYSES[run.manifest["kind"]]
                analysis.config(**run.manifest["config"])
                analysis.report(run.tables)
            except Exception as error:  # Any part of it may be missing, or of another type.
                cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
                raise InputError(
                    f"{folder.name} cannot be read ({cause}). Nothing was imported."
                ) from error


def annotation_of(run: StoredRun) -> tuple[str, str]:
    """A run's name and note, each empty if it has none."""
    rows = run.tables["annotations"][["name", "note"]].fillna("")
    return ("", "") if rows.empty else (rows["name"][0], rows["note"][0])


def _merge_annotations(ours: StoredRun, theirs: StoredRun) -> list[str]:
    """Add an archive's name and note to those of the same run here, and say what was done."""
    name, note = annotation_of(ours)
    their_name, their_note = annotation_of(theirs)
    remarks, paragraphs = [], [note]
    if their_name and not name:
        name = their_name
        remarks.append(f'It takes the archive\'s name, "{name}".')
    elif their_name not in ("", name, portable.exported_note(name, ours.manifest)):
        remarks.append(
            f'It keeps its name, "{name}"; the archive\'s, "{their_name}", is in its note.'
        )
        if (line := f"Name in an imported archive: {their_name}") not in note:
            paragraphs.append(line)
    if their_note not in note and their_note not in portable.exported_note(note, ours.manifest):
        paragraphs.append(their_note)
        remarks.append("The archive's note was added to it.")
    if remarks:
        editing.annotate(ours.id, name, "\n\n".join(filter(None, paragraphs)))
    return remarks or ["The archive adds no name or note."]
