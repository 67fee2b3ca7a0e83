"""Input files that the store keeps, as `uploads/<hash of the content>/<name>`."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from engine import paths

MOST_NAME_CHARACTERS = 60


def keep(name: str, content: bytes) -> Path:
    """Save a file in the store, so that a run on it can be repeated."""
    paths.require_writable()
    folder = paths.folder("uploads") / xxhash.xxh3_64_hexdigest(content)
    folder.mkdir(mode=paths.PRIVATE_FOLDER, exist_ok=True)
    plain = re.sub(r"[/\\:\x00-\x1f]", "_", name)
    suffixes = "".join(Path(plain).suffixes[-2 if plain.endswith(".gz") else -1 :])
    path = folder / f"{plain.removesuffix(suffixes)[:MOST_NAME_CHARACTERS]}{suffixes}"
    paths.replace_file(path, content)
    return path


def named_paths(config: dict[str, Any]) -> Iterator[str]:
    """The values of a stored config that are absolute paths. A prompt is text, never a path."""
    for name, value in config.items():
        for item in value if isinstance(value, list) else [value]:
            if name != "prompt" and isinstance(item, str) and item.startswith("/"):
                yield item


def remove_unused(gone: Iterable[dict[str, Any]], staying: Iterable[dict[str, Any]]) -> None:
    """Remove the uploads that some configs name, unless one of those that stay names them too."""
    needed = _uploads_of(staying)
    for upload in _uploads_of(gone) - needed:
        if _is_upload(upload):
            upload.unlink()
            paths.remove_drafts(upload.parent)
        if not any(other.parent == upload.parent for other in needed):
            for copy in filter(_is_upload, list(upload.parent.glob("*"))):  # Under other names.
                copy.unlink()
            with suppress(OSError):  # It is gone, or holds something of the user's.
                upload.parent.rmdir()


def _uploads_of(configs: Iterable[dict[str, Any]]) -> set[Path]:
    """Where the configs' uploads are now. The store may have moved since they were written."""
    root = paths.folder("uploads")
    named = (Path(path) for config in configs for path in named_paths(config))
    return {
        root / path.parent.name / path.name
        for path in named
        if re.fullmatch("[0-9a-f]{16}", path.parent.name)
        and path.parent.parent.name in (root.name, root.resolve().name)
    }


def _is_upload(path: Path) -> bool:
    """Whether the store saved a file: its folder is then named by the hash of its content."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest() == path.parent.name
