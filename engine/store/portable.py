"""A run as it is handed to other people: its files are named without the folders that they were in.

A path would give away the account's name and the layout of its disk.
"""

import json
import os
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engine.analyses import ANALYSES
from engine.store import folders

if TYPE_CHECKING:
    import pyarrow

PROSE_TABLES = ("notes", "checks", "annotations")  # Their sentences may mention any path.
# A slash that starts a word, a first folder, and any more folders.
FOLDERS = re.compile(r"(?<![\w/.~])(?<!:(?=//))(/[^\s/'\"]+)/(?:[^\s/'\"]+/)*(?=[^\s/])")


def copy_without_paths(folder: Path, target: Path) -> None:
    """Copy a run's manifest, tables and other JSON files to a new folder. Weights are left."""
    import pyarrow.parquet

    manifest = folders.read_manifest(folder)
    tables = sorted((folder / "tables").glob("*.parquet"))
    manifest["tables"] = [file.stem for file in tables]  # So that an import can miss one.
    paths = _paths_of(manifest)
    (target / "tables").mkdir(parents=True)
    for file in folder.glob("*.json"):
        if file.name == "manifest.json":
            content = _portable_manifest(manifest, paths)
        else:
            content = _shortened(json.loads(file.read_bytes()), paths)
        (target / file.name).write_text(json.dumps(content, indent=2) + "\n")
    for file in tables:
        if (rows := folders.stored_rows(folder, file.stem)) is not None:
            rows = _portable_rows(rows, paths, prose=file.stem in PROSE_TABLES)
            with (target / "tables" / file.name).open("wb") as copy:
                pyarrow.parquet.write_table(rows, copy, compression="zstd")


def exported_note(note: str, manifest: dict[str, Any]) -> str:
    """A run's name or note, as an archive of that run has it."""
    return _without_folders(_shortened(note, _paths_of(manifest)))


def _paths_of(manifest: dict[str, Any]) -> list[str]:
    """The absolute paths that a run and its ancestors read, longest first."""
    found = [manifest["model"]]
    for name in ANALYSES[manifest["kind"]].config.path_fields():
        value = manifest["config"].get(name)
        found += value if isinstance(value, list) else [value]
    for parent in filter(None, map(folders.locate, manifest["parents"].values())):
        found += _paths_of(folders.read_manifest(parent))
    absolute = {path for path in found if path and Path(path).is_absolute()}
    return sorted(absolute, key=len, reverse=True)


def _portable_manifest(manifest: dict[str, Any], paths: list[str]) -> dict[str, Any]:
    # A bare word could mean a model or a dataset on the hub, or a bundled set.
    settings = {
        path: Path(path).name if _is_plainly_a_file(path) else f"./{Path(path).name}"
        for path in paths
    }

    def setting(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(setting, value))
        return settings.get(value, value) if isinstance(value, str) else value

    portable = manifest | {
        "config": {name: setting(value) for name, value in manifest["config"].items()},
        "command": shlex.join(map(setting, shlex.split(manifest["command"]))),
    }
    return _shortened(portable, paths)


def _is_plainly_a_file(path: str) -> bool:
    return Path(path).suffix[1:2].isalpha() and not Path(path).is_dir()


def _shortened(value: Any, paths: list[str]) -> Any:
    """A JSON value in which each of some paths is cut down to its last name."""
    if isinstance(value, dict):
        return {name: _shortened(item, paths) for name, item in value.items()}
    if isinstance(value, list):
        return [_shortened(item, paths) for item in value]
    if isinstance(value, str):
        for path in paths:
            value = value.replace(path, Path(path).name)
    return value


def _without_folders(text: str) -> str:
    """A sentence without the folders of its paths. A label such as /r/science is no path here."""

    def replacement(found: re.Match[str]) -> str:
        is_path = found[0].count("/") > 2 or os.path.exists(found[1])
        return "" if is_path else found[0]

    own_home = re.escape(str(Path.home())) + r"/?(?![\w/-]|\.\w)"  # Its name is the account's.
    return FOLDERS.sub(replacement, re.sub(rf"(?<![\w/]){own_home}", "~", text))


def _portable_rows(rows: "pyarrow.Table", paths: list[str], prose: bool) -> "pyarrow.Table":
    import pyarrow

    for number, field in enumerate(rows.schema):
        if pyarrow.types.is_string(field.type) or pyarrow.types.is_large_string(field.type):
            texts = _shortened(rows[field.name].to_pylist(), paths)
            if prose:
                texts = [text and _without_folders(text) for text in texts]
            rows = rows.set_column(number, field, pyarrow.array(texts, field.type))
    return rows.replace_schema_metadata()
