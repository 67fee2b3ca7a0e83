"""Tensors on disk, under a key of everything that determines them.

An entry is a checksum and then a safetensors file. One that is missing or damaged is a miss, so
entries can be deleted at any time. Other files in the folder are left alone.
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

from engine.core.cache_files import CHECKSUM_BYTES, entries
from engine.paths import PRIVATE_FILE, PRIVATE_FOLDER, remove_drafts, replace_file

DEFAULT_CAP_GB = 20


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
    """One job's use of the cache.

    `used` has the key of each entry that it asked for or wrote. They are also added to the file
    `log` as they come, so that they are known while the job runs and after it is killed.
    """

    def __init__(self, folder: Path, log: Path | None = None) -> None:
        self.folder = folder
        self.cap = float(os.environ.get("LAYERSCOPE_CACHE_GB") or DEFAULT_CAP_GB) * 1e9
        self.used: set[str] = set()
        self._log = log

    def room(self) -> float:
        """The bytes that the cache may hold: its cap, or less on a disk that is nearly full."""
        held = sum(stat.st_size for stat in self._stats().values())
        return min(self.cap, held + shutil.disk_usage(self.folder.parent).free / 2)

    def has(self, key: str) -> bool:
        return self._use(key).exists()

    def get(self, key: str) -> dict[str, Tensor] | None:
        try:
            with self._use(key).open("rb") as file:
                checksum, payload = file.read(CHECKSUM_BYTES), file.read()
            os.utime(self.folder / key)
        except FileNotFoundError:
            return None
        intact = xxhash.xxh3_128_digest(payload) == checksum
        return safetensors.torch.load(payload) if intact else None

    def put(self, key: str, tensors: dict[str, Tensor]) -> None:
        payload = safetensors.torch.save({k: v.cpu().contiguous() for k, v in tensors.items()})
        with contextlib.suppress(FileNotFoundError):  # The folder is being deleted.
            self.folder.mkdir(mode=PRIVATE_FOLDER, exist_ok=True)
            replace_file(self._use(key), xxhash.xxh3_128_digest(payload), payload)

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
        self.folder.mkdir(mode=PRIVATE_FOLDER, exist_ok=True)
        for key, content in files.items():
            replace_file(self._use(key), content)

    def drop(self, pattern: str) -> None:
        for path in entries(self.folder, pattern):
            path.unlink(missing_ok=True)

    def trim(self) -> None:
        """Drop the least recently used entries until the rest fit under the cap."""
        remove_drafts(self.folder, spare_recent=True)
        kept = 0
        for path, stat in sorted(self._stats().items(), key=lambda entry: -entry[1].st_mtime):
            kept += stat.st_size
            if kept > self.cap:
                path.unlink(missing_ok=True)

    def _stats(self) -> dict[Path, os.stat_result]:
        found = {}
        for path in entries(self.folder):
            with contextlib.suppress(FileNotFoundError):  # Another process is trimming too.
                found[path] = path.stat()
        return found

    def _use(self, key: str) -> Path:
        """Note that an entry is used, and return its path."""
        if key not in self.used and self._log:
            self._log.touch(PRIVATE_FILE)
            with self._log.open("a") as log:
                log.write(f"{key}\n")
        self.used.add(key)
        return self.folder / key
