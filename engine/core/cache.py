"""Tensors on disk, under a key of everything that determines them.

An entry is a checksum and then a safetensors file. One that is missing or damaged is a miss, so the
folder can be deleted at any time.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import xxhash
from torch import Tensor

from engine.paths import replace_file

DEFAULT_CAP_GB = 20
CHECKSUM_BYTES = 16


def content_key(*parts: object) -> str:
    """A hash of tensors and of JSON values."""
    digest = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, Tensor):
            digest.update(f"{part.dtype}{tuple(part.shape)}".encode())
            digest.update(part.cpu().contiguous().numpy().tobytes())
        else:
            digest.update(json.dumps([part]).encode())
    return digest.hexdigest()


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.cap = float(os.environ.get("LAYERSCOPE_CACHE_GB") or DEFAULT_CAP_GB) * 1e9

    def room(self) -> float:
        """The bytes that the cache may hold: its cap, or less on a disk that is nearly full."""
        used = sum(entry.stat().st_size for entry in self.folder.glob("*") if entry.exists())
        return min(self.cap, used + shutil.disk_usage(self.folder.parent).free / 2)

    def has(self, key: str) -> bool:
        return (self.folder / key).exists()

    def get(self, key: str) -> dict[str, Tensor] | None:
        try:
            with (self.folder / key).open("rb") as file:
                checksum, payload = file.read(CHECKSUM_BYTES), file.read()
            os.utime(self.folder / key)
        except FileNotFoundError:
            return None
        intact = xxhash.xxh3_128_digest(payload) == checksum
        return safetensors.torch.load(payload) if intact else None

    def put(self, key: str, tensors: dict[str, Tensor]) -> None:
        payload = safetensors.torch.save({k: v.cpu().contiguous() for k, v in tensors.items()})
        with contextlib.suppress(FileNotFoundError):  # The folder is being deleted.
            self.folder.mkdir(exist_ok=True)
            replace_file(self.folder / key, xxhash.xxh3_128_digest(payload), payload)

    def remember(self, key: str, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        tensors = self.get(key)
        if tensors is None:
            tensors = compute()
            self.put(key, tensors)
        return tensors

    def files(self, keys: list[str]) -> dict[str, bytes]:
        """Entries as they are on disk, for `put_files` of another cache."""
        return {key: (self.folder / key).read_bytes() for key in keys if self.has(key)}

    def put_files(self, files: dict[str, bytes]) -> None:
        self.folder.mkdir(exist_ok=True)
        for key, content in files.items():
            replace_file(self.folder / key, content)

    def drop(self, pattern: str) -> None:
        for path in self.folder.glob(pattern):
            path.unlink(missing_ok=True)

    def trim(self) -> None:
        """Drop the least recently used entries until the rest fit under the cap."""
        with contextlib.suppress(FileNotFoundError):  # Another process is trimming too.
            entries = [(entry.stat(), entry.path) for entry in os.scandir(self.folder)]
            kept = 0
            for stat, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
                kept += stat.st_size
                if kept > self.cap:
                    Path(path).unlink()
