"""Telling cache entries from other files in the cache's folder. This needs no torch."""

from collections.abc import Iterable
from pathlib import Path

CHECKSUM_BYTES = 16
MOST_HEADER_BYTES = 10**8  # The limit of the safetensors format.


def is_entry(path: Path) -> bool:
    """Whether a file is a checksum and then safetensors: a length, and a JSON header that long."""
    try:
        if not path.is_file() or path.is_symlink():
            return False
        with path.open("rb") as file:
            file.seek(CHECKSUM_BYTES)
            length = int.from_bytes(file.read(8), "little")
            header = file.read(length) if length < MOST_HEADER_BYTES else b""
    except OSError:
        return False
    return header.startswith(b'{"') and b'"data_offsets"' in header


def entries(folder: Path, pattern: str = "*") -> list[Path]:
    """The cache entries in a folder whose keys match a pattern."""
    return [path for path in folder.glob(pattern) if is_entry(path)]


def read_keys(logs: Iterable[Path]) -> set[str]:
    """The keys in some lists that `Cache` wrote. A list that is missing counts as empty."""
    return {key for log in logs if log.is_file() for key in log.read_text().splitlines()}
