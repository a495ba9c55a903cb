"""How much memory this process may use."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from flray.errors import InputError


def memory_limit(root: Path = Path("/")) -> int:
    """The machine's memory, or a container's lower limit, which `psutil` ignores."""
    limits = [psutil.virtual_memory().total]
    for file in _limit_files(root):
        with suppress(OSError, ValueError):  # it is missing, or says "max"
            limits.append(int(file.read_text()))
    return min(limits)


def check_fits_in_memory(size: int, what: str) -> None:
    """Refuses data of so many bytes if it is too large: the driver and Ray's store each hold it."""
    limit = memory_limit() // 4
    if size > limit:
        raise InputError(
            f"{what} takes {size / 1e9:,.1f} GB, over the limit of a quarter of this machine's "
            f"memory ({limit / 1e9:.1f} GB). Use less data or a larger machine."
        )


def _limit_files(root: Path) -> Iterator[Path]:
    """The limit files of this process's control group and of all groups above it."""
    groups, mount = root / "proc/self/cgroup", root / "sys/fs/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:  # cgroup v2
                yield mount / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield mount / controllers / folder / "memory.limit_in_bytes"
