"""The cores and the memory that this process may use, within its affinity and its container."""

from __future__ import annotations

import math
import mmap
import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

from graphcore.errors import OutOfMemoryError

PROC = Path("/proc")

MIN_CHECKED_BYTES = 1 << 26
"""Any process that has loaded NumPy was allowed this much, so less is not worth a look."""


def usable_cores() -> int:
    return min(len(own_cores()), core_quota())


def own_cores() -> set[int]:
    """Returns the cores in this process's affinity mask."""
    affinity = getattr(os, "sched_getaffinity", None)
    return set(affinity(0) if affinity else range(os.cpu_count() or 1))


def core_quota() -> int:
    """Returns the cgroups' CPU quota. 1.5 cores count as 2: one thread could not use it all."""
    counts = [sys.maxsize]
    for group in _control_groups(PROC, "cpu"):
        share = _numbers(group / "cpu.max") or [
            *_numbers(group / "cpu.cfs_quota_us"),
            *_numbers(group / "cpu.cfs_period_us"),
        ]
        if len(share) == 2 and all(share):
            counts.append(math.ceil(share[0] / share[1]))
    return min(counts)


@cache
def memory_bytes() -> int:
    """Returns this process's memory limit, with swap. The system may grant more, then kill it."""
    if sys.platform == "win32":  # Which grants no more than it can give.
        return sys.maxsize

    def limits(*names: str) -> list[int]:
        groups = _control_groups(PROC, "memory")
        return [limit for group in groups for name in names for limit in _numbers(group / name)]

    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    listed = re.search(r"^SwapTotal: *(\d+) kB", _text(PROC / "meminfo"), re.MULTILINE)
    memory = min([physical, *limits("memory.max", "memory.limit_in_bytes")])
    swap = min([int(listed[1]) * 1024 if listed else 0, *limits("memory.swap.max")])
    return min([memory + swap, *limits("memory.memsw.limit_in_bytes")])


def free_bytes() -> int:
    """Returns the memory that is left. Pages of files count as free: the system evicts them."""
    _, resident, of_files, *_ = _numbers(PROC / "self/statm") or (0, 0, 0)
    return memory_bytes() - (resident - of_files) * mmap.PAGESIZE


def check_memory(nbytes: int, what: str) -> None:
    """Refuses what could never fit, before the system grants it and then ends the process."""
    if nbytes >= MIN_CHECKED_BYTES and nbytes > memory_bytes():
        memory_bytes.cache_clear()  # A container can be given more while it runs.
        if nbytes > (limit := memory_bytes()):
            raise OutOfMemoryError(
                f"there is not enough memory: {what} needs {nbytes:,} bytes, "
                f"and this process can have {limit:,}"
            )


@cache
def _control_groups(proc: Path, controller: str) -> list[Path]:
    """The folders, of cgroup v1 and v2, whose limits bind this process: its own and those above."""
    own = {}
    for names, path in re.findall(r"^\d+:(.*?):(.*)", _text(proc / "self/cgroup"), re.MULTILINE):
        if not names or controller in names.split(","):
            own["cgroup" if names else "cgroup2"] = PurePosixPath(path)
    folders = []
    for kind, root, place, options in _mounts(proc):
        if kind in own and (kind == "cgroup2" or controller in options):
            # A container may be shown its own group alone, under a name that is not its own.
            shown = own[kind].is_relative_to(root) and ".." not in own[kind].parts
            inner = own[kind].relative_to(root) if shown else PurePosixPath()
            folders += [Path(place, part) for part in (inner, *inner.parents)]
    return folders


def _mounts(proc: Path) -> Iterator[tuple[str, str, str, list[str]]]:
    """The type of each mount of control groups, the group that it shows, where, and its options."""
    pattern = r"^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$"
    for *paths, kind, options in re.findall(pattern, _text(proc / "self/mountinfo"), re.MULTILINE):
        root, place = (re.sub(r"\\([0-7]{3})", lambda m: chr(int(m[1], 8)), p) for p in paths)
        yield kind, root, place, options.split(",")


def _numbers(path: Path) -> list[int]:
    """Returns a file's integers: none if it is missing, or says `max` or -1 for no limit."""
    words = _text(path).split()
    return list(map(int, words)) if all(map(str.isdecimal, words)) else []


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
