"""The text of a user's file, and the limits on what is read."""

import gzip
import io
import zlib
from pathlib import Path

from engine.core.errors import InputError

MAX_BYTES = 500 * 10**6
MAX_ROWS = 2_000_000


def suffix_of(path: Path) -> str:
    """The suffix that says what a file holds: .csv for both a.CSV and a.csv.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_text(path: Path, encoding: str = "utf-8") -> str:
    """A file's text, with no byte-order mark and with every line ending in a line feed."""
    content = _read_bytes(path)
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding).read().removeprefix("\ufeff")
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"{path.name} is not {encoding.upper()} (line {line}). Set the encoding to the file's "
            "own, such as cp1252 for Excel's plain CSV or utf-16 for its Unicode text.",
            "encoding",
        ) from error


def _read_bytes(path: Path) -> bytes:
    _require_small(path, path.stat().st_size)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    content = io.BytesIO()
    try:
        with gzip.open(path) as file:
            while chunk := file.read(min(2**20, MAX_BYTES + 1)):
                content.write(chunk)
                _require_small(path, content.tell())
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path.name} is not a readable gzip file: {error}.") from error
    return content.getvalue()


def _require_small(path: Path, n_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise InputError(f"{path.name} is larger than the limit of {MAX_BYTES // 10**6} MB.")


def require_within_limits(n_rows: int, n_bytes: int = 0, advice: str = "Use part of it.") -> None:
    if n_rows > MAX_ROWS or n_bytes > MAX_BYTES:
        raise InputError(
            f"The table is over the limit of {MAX_ROWS:,} rows or {MAX_BYTES // 10**6} MB. {advice}"
        )
