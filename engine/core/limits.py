"""Refusing work that cannot fit, before any of it is done."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from engine.core.errors import InputError

ROOT = Path("/")
# By cgroup version: the files of the limit and the usage, and the prefix of a subtree's statistics.
CGROUP_FILES = {
    "cgroup2": ("memory.max", "memory.current", ""),
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


@dataclass(frozen=True)
class Cost:
    """What an analysis needs beside its model, roughly, in bytes and floating-point operations."""

    memory: float
    disk: float
    operations: float
    setting: str  # The one to lower.
    spare_disk: float = 0  # Used if it is there.


def total_memory() -> int:
    """The bytes that this process may use: the machine's, or a container's or Slurm job's limit."""
    return min([psutil.virtual_memory().total, *(limit for limit, _ in _memory_limits())])


def available_memory() -> int:
    """The bytes that this process can still take, under every limit that applies to it."""
    left = [max(limit - used, 0) for limit, used in _memory_limits()]
    return min([psutil.virtual_memory().available, *left])


def _memory_limits() -> Iterator[tuple[int, int]]:
    """Each limit on this process's memory, with the bytes that already count against it."""
    for kind, folder in _memory_cgroups():
        limit_file, usage_file, prefix = CGROUP_FILES[kind]
        try:
            limit = int((folder / limit_file).read_text())
            used = int((folder / usage_file).read_text())
        except (OSError, ValueError):  # No limit is set here: the file is absent, or says "max".
            continue
        statistics = dict(line.split() for line in _lines(folder / "memory.stat"))
        # Usage includes cached files, which the kernel drops before it kills anything.
        cached = sum(int(statistics.get(prefix + x, 0)) for x in ("active_file", "inactive_file"))
        yield limit, used - cached
    if limit := _slurm_limit():
        yield limit, psutil.Process().memory_info().rss


def _memory_cgroups() -> Iterator[tuple[str, Path]]:
    """The version and folder of this process's memory cgroup, and of each visible ancestor."""
    own = {}
    for line in _lines(ROOT / "proc/self/cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers:
            own["cgroup2"] = Path(path)
        elif "memory" in controllers.split(","):
            own["cgroup"] = Path(path)
    for line in _lines(ROOT / "proc/self/mountinfo"):
        mount, _, filesystem = line.partition(" - ")
        kind = filesystem.split()[0]
        top, mounted_at = mount.split()[3:5]  # A container mounts only its own part of the tree.
        if kind in own and own[kind].is_relative_to(top):
            inside = own[kind].relative_to(top)
            for group in (inside, *inside.parents):
                yield kind, ROOT / mounted_at.lstrip("/") / group


def _slurm_limit() -> int:
    """The bytes that Slurm gave this job on this node, or 0. Not every cluster uses cgroups."""

    def number(name: str) -> int:
        value = os.environ.get(f"SLURM_{name}", "")
        return int(value) if value.isdecimal() else 0

    return 2**20 * (number("MEM_PER_NODE") or number("MEM_PER_CPU") * number("CPUS_ON_NODE"))


def _lines(file: Path) -> list[str]:
    try:
        return file.read_text(errors="replace").splitlines()
    except OSError:  # Only Linux has these files.
        return []


def require_memory(
    n_bytes: float, advice: str, field: str | None = None, free: float | None = None
) -> None:
    _require(n_bytes, free or available_memory(), "memory", advice, field)


def require_disk(n_bytes: float, folder: Path, advice: str, field: str | None = None) -> None:
    _require(n_bytes, shutil.disk_usage(folder).free, "disk space", advice, field)


def _require(needed: float, free: float, what: str, advice: str, field: str | None) -> None:
    if needed > free:
        raise InputError(
            f"This needs about {needed / 1e9:,.1f} GB of {what}, and {free / 1e9:,.1f} GB is free. "
            f"{advice}",
            field,
        )
