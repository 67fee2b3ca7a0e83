from types import SimpleNamespace

import psutil
import pytest

from engine.core import limits
from engine.core.errors import InputError

GB = 10**9


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """machine(files) writes the /proc and /sys of a machine with 50 of its 64 GB free."""
    memory = SimpleNamespace(total=64 * GB, available=50 * GB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(limits, "ROOT", tmp_path)
    for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE"):
        monkeypatch.delenv(f"SLURM_{name}", raising=False)

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write


def test_without_a_limit_the_machine_counts(machine):
    assert (limits.total_memory(), limits.available_memory()) == (64 * GB, 50 * GB)


def test_the_limit_of_an_ancestor_counts_and_cached_files_do_not(machine):
    machine(
        {
            "proc/self/cgroup": "0::/job/step",
            "proc/self/mountinfo": "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw",
            "sys/fs/cgroup/job/step/memory.max": "max",
            "sys/fs/cgroup/job/memory.max": 8 * GB,
            "sys/fs/cgroup/job/memory.current": 7 * GB,
            "sys/fs/cgroup/job/memory.stat": f"anon 5\ninactive_file {GB}\nactive_file {GB}",
        }
    )
    assert (limits.total_memory(), limits.available_memory()) == (8 * GB, 3 * GB)
    with pytest.raises(InputError, match=r"3\.0 GB is free"):
        limits.require_memory(4 * GB, "Use less.")


def test_a_version_1_container_sees_its_own_group_at_the_top(machine):
    machine(
        {
            "proc/self/cgroup": "5:cpu:/other\n4:memory:/docker/a1",
            "proc/self/mountinfo": "9 8 0:3 /docker/a1 /sys/memory ro - cgroup cgroup rw,memory",
            "sys/memory/memory.limit_in_bytes": 4 * GB,
            "sys/memory/memory.usage_in_bytes": 3 * GB,
            "sys/memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {GB}",
        }
    )
    assert (limits.total_memory(), limits.available_memory()) == (4 * GB, 2 * GB)


@pytest.mark.parametrize(
    ("given", "total"),
    [
        ({"MEM_PER_NODE": "8192"}, 2**33),
        ({"MEM_PER_CPU": "2048", "CPUS_ON_NODE": "4"}, 2**33),
        ({"MEM_PER_NODE": "0"}, 64 * GB),  # Slurm's way to say "all of the node".
    ],
)
def test_a_slurm_allocation_counts(machine, monkeypatch, given, total):
    for name, value in given.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert limits.total_memory() == total
    assert limits.available_memory() < total
